# @package _global_
# Train on every cell line but holdout=, and test on that line.
experiment: loco_cellline
