# Linear backpropagation (Guo et al., 2020), with branch gradients scaled as in SGM.
defaults:
  - pgd
  - _self_

name: sgm_linbp
steps: 300
stride: 1
random_start: false
change:
  _target_: ttp_lightning.attacks.model_changes.LinearBackward
  start: layer3.1
  decay: 0.5
