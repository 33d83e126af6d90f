# Cross-Domain Attack (Naseer et al., 2019), trained for 20 epochs as in the TTP paper.
defaults:
  - ttp
  - _self_

name: cda
smoothing: null

terms:
  match: null
  match_aug: null
  neighbourhood: null
  cross_entropy:
    _target_: ttp_lightning.losses.classification.CrossEntropy
    view: plain
    # As the TTP paper describes it. CDA's released targeted code is equivalent to false.
    relativistic: true

optimizer: {lr: 2.0e-4}
batch_size: 15
