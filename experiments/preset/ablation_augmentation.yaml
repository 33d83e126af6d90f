# @package _global_
# Fig. 7 of the paper: Eqs. 3 and 4 with smoothing, but no neighbourhood term.
defaults:
  - override /method: ttp

method:
  name: ttp_eq3_eq4
  terms: {neighbourhood: null}
