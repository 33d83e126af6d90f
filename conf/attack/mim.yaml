# The momentum iterative method (Dong et al., 2018).
defaults:
  - pgd
  - _self_

name: mim
stride: 0
momentum: 1.0
random_start: false
