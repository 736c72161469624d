# @package _global_
# Give each treatment the class of its nearest neighbour of another compound and batch.
defaults:
  - override /model: nearest

experiment: nscb
