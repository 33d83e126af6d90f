# The skip gradient method (Wu et al., 2020), with TransferAttack's decay and momentum.
defaults:
  - mim
  - _self_

name: sgm
# Cross-entropy saturates within ten steps, after which more steps do not help.
goal:
  _target_: ttp_lightning.attacks.goals.Logit
steps: 50
stride: 2
change:
  _target_: ttp_lightning.attacks.model_changes.SkipGradient
  decay: 0.2
