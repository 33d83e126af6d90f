# Diverse inputs, with momentum (Xie et al., 2019).
defaults:
  - mim
  - _self_

name: dim
steps: null
stride: 1
diversity:
  _target_: ttp_lightning.attacks.diversity.ResizeAndPad
  probability: 0.5
