# The trees of Warchal et al. 2019. Their z-scores and selection were fitted on all rows; ours on training rows.
kind: estimator
name: gbt_paper
level: image
pooling: vote
balance: none           # or undersample, weights
drop_bad_images: true
skip_inactive: false
profile:
  ControlRatio: {}
  DropUninformative: {variance: 1.0e-8}
  StandardScaler: {}
  DropCorrelated: {threshold: 0.9}
  SimpleImputer: {}
classifier:
  type: GradientBoostingClassifier
  n_estimators: 600
