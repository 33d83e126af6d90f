# Generative Adversarial Perturbations (Poursaeed et al., 2018), with the generator and the
# 20 epochs that the TTP paper uses for it.
defaults:
  - ttp
  - _self_

name: gap
generator: {dropout: 0.0, standardised: true, initial_std: 0.02}
smoothing: null
bound: rescale

terms:
  match: null
  match_aug: null
  neighbourhood: null
  cross_entropy:
    _target_: ttp_lightning.losses.classification.CrossEntropy
    view: plain
    logarithm: true

optimizer: {lr: 2.0e-4}
batch_size: 30
