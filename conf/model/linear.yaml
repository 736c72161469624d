# Logistic regression.
kind: estimator
name: linear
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
  type: LogisticRegression
  C: 10
  max_iter: 500
