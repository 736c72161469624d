# For screens whose focus varies. Any transform of albumentations that keeps the size can be listed.
defaults:
  - default
  - _self_

albumentations:
  - {name: GaussianBlur, sigma_limit: [0.3, 1.2], p: 0.3}
  - {name: GaussNoise, std_range: [0.005, 0.02], p: 0.3}
