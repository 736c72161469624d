# A support vector machine.
kind: estimator
name: svm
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
  type: SVC
  C: 10
