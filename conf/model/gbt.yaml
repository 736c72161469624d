# Histogram gradient boosting.
kind: estimator
name: gbt
level: image        # cells are reduced to medians per image; or cell, well
pooling: mean
balance: weights    # or undersample, none
skip_inactive: true # leave out low doses that look like the controls
drop_bad_images: false
profile:
  LogScale: {}
  ControlZScore: {}
  Sphere: {}
  DampWithinCompound: {}
steps:
  Normalizer: {}
  # With class weights, the classifier's own binning would take most of the time.
  KBinsDiscretizer: {n_bins: 16, encode: ordinal, strategy: uniform}
classifier:
  type: HistGradientBoostingClassifier
  max_iter: 50
  learning_rate: 0.3
  l2_regularization: 1.0
  max_depth: 2
  max_features: 0.05
  max_bins: 16
  min_samples_leaf: 3
  early_stopping: false   # it would validate on a random split that ignores wells
