# A small neural network.
kind: estimator
name: mlp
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
classifier:
  type: MLPClassifier
  hidden_layer_sizes: [128]
  learning_rate_init: 0.01
