# Histogram gradient boosting.
kind: estimator
name: gbt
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
  type: HistGradientBoostingClassifier
  max_depth: 3
  max_features: 0.1
  max_bins: 32
  min_samples_leaf: 3
  early_stopping: false
