# @package _global_
# Train on the other lines (or take init_from=), go on with a balanced 10% of this line's 70%,
# and test on its 30%, before and after. A feature model is fitted again, with the new wells added.
experiment: transfer

transfer:
  stages: 1             # of a network, from its end, that go on learning with the classifier
  learning_rate: 0.0001 # at the start; it falls to zero
  epochs: 30
