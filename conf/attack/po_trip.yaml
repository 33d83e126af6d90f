# Poincaré distance with a triplet loss (Li et al., 2020).
defaults:
  - dim
  - _self_

name: po_trip
goal:
  _target_: ttp_lightning.attacks.goals.PoincareTriplet
  weight: 0.01
  margin: 0.007
steps: 20
stride: 0
normalise: false
diversity: {probability: 0.7}
blur: 5
