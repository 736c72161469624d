# Every GPU of each node. On CPUs, give trainer.devices=2.
defaults:
  - default
  - _self_

devices: auto
