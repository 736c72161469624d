# @package _global_
# Train on every compound but holdout=, and test on that compound.
experiment: loco_compound
