# @package _global_
# holdout=[LINE,COMPOUND]: train on rows with neither, and test on rows with both.
experiment: locaclo
