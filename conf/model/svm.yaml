# A support vector machine.
kind: estimator
name: svm
level: image        # cells are reduced to medians per image; or cell, well
pooling: mean
balance: weights    # or undersample, none
profile:
  LogScale: {}
  ControlZScore: {}
  Sphere: {}
  DampWithinCompound: {}
steps:
  Normalizer: {}
classifier:
  type: SVC
  C: 10
