# A small neural network.
kind: estimator
name: mlp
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
  type: MLPClassifier
  hidden_layer_sizes: [128]
