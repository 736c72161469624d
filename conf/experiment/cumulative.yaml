# @package _global_
# Train on 70% of holdout= and on all of split.extra_lines, and test on holdout='s other 30%.
experiment: cumulative
