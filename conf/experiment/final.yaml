# @package _global_
# Train on everything: the model to deploy. It has validation scores, and no test.
experiment: final
