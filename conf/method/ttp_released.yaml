# TTP as the authors' code implements it. Only the differences from ttp.yaml are listed.
defaults:
  - ttp
  - _self_

name: ttp_released

views:
  rotated:
    _target_: ttp_lightning.data.views.Plain
    quarter_turns: true
  augmented:
    quarter_turns: false

terms:
  match_rotated:
    _target_: ttp_lightning.losses.matching.DistributionMatching
    view: rotated
    weight: 1.0
  neighbourhood:
    similarity: shared_norm
    reduction: mean
  neighbourhood_rotated:
    _target_: ttp_lightning.losses.matching.NeighbourhoodMatching
    views: [plain, rotated]
    similarity: shared_norm
    reduction: mean
    weight: 1.0

optimizer: {lr: 2.0e-4}
train_eps: 10
