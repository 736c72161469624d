# Warchal et al. (2019). The keys are explained in resnet18.yaml.
defaults:
  - override /augment@_global_.augment: paper

kind: network
name: resnet18_paper
backbone: resnet18
pretrained: false
stages: null
pool_stages: false
probe: 0
size: paper             # as stored, but 300 pixels become 244
standardise: false
use_controls: false
skip_inactive: false
balance: once
batch_size: 32
learning_rate: 0.01
weight_decay: 0
schedule: constant
label_smoothing: 0
epochs: 20
budget: 0
views: 1
pooling: vote
