# The activation attack (Inkawhich et al., 2019).
defaults:
  - mim
  - _self_

name: aa
goal:
  _target_: ttp_lightning.attacks.feature_goals.ActivationMatching
  layer: 0.44
  candidates: 100
