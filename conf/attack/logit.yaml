# The logit attack (Zhao et al., 2021).
defaults:
  - dim
  - _self_

name: logit
goal:
  _target_: ttp_lightning.attacks.goals.Logit
steps: 300
stride: 2
normalise: false
diversity: {probability: 0.7}
blur: 5
