# @package _global_
# Fig. 7 of the paper: Eq. 3 with smoothing.
defaults:
  - override /method: ttp

method:
  name: ttp_eq3_smoothed
  terms: {match_aug: null, neighbourhood: null}
