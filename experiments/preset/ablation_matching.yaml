# @package _global_
# Fig. 7 of the paper: Eq. 3 alone.
defaults:
  - override /method: ttp

method:
  name: ttp_eq3
  smoothing: null
  terms: {match_aug: null, neighbourhood: null}
