# The upper bound of audit: two steps of PGD, and `steps` more on the images that need them.
defaults:
  - pgd
  - _self_

_target_: ttp_lightning.attacks.staged.StagedAttack
name: white_box
momentum: 0.5
random_start: false
