# The iterative attack of audit: the logit loss with momentum and a random affine transform, on one
# surrogate per step.
defaults:
  - mim
  - _self_

name: transfer
goal:
  _target_: ttp_lightning.attacks.transfer.AlternatingLogit
steps: null
stride: 3
momentum: 0.7
diversity:
  _target_: ttp_lightning.attacks.transfer.RandomWarp
  zoom: 1.15
  radians: 0.1
  shift: 0.06
