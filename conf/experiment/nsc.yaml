# @package _global_
# Give each treatment the class of its nearest neighbour of another compound.
defaults:
  - override /model: nearest

experiment: nsc
