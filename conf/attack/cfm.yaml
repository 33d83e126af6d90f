# Clean feature mixup (Byun et al., 2023). Its clean forward pass counts as the 300th step.
defaults:
  - logit
  - _self_

name: cfm
steps: 299
normalise: true
diversity: {probability: 1.0, growth: 1.1372, resize_back: true}
change:
  _target_: ttp_lightning.attacks.model_changes.CleanFeatureMixup
  probability: 0.1
  most: 0.75
