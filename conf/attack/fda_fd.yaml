# The feature distribution attack (Inkawhich et al., 2020). Its constants are our own choice.
defaults:
  - mim
  - _self_

name: fda_fd
goal:
  _target_: ttp_lightning.attacks.feature_goals.FeatureDistribution
  layers: [0.69]
  detector_loss: logit
  disruption: 1.0e-6
  classifier: 0.0
  examples: 500
  fitting_steps: 200
stride: 2
