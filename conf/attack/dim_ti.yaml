# Translation-invariant DIM (Dong et al., 2019), as in its authors' code.
defaults:
  - dim
  - _self_

name: dim_ti
steps: 10
stride: 0
diversity: {probability: 0.4}
blur: 15
