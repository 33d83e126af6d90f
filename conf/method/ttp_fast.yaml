# TTP's distribution matching with a small generator. See docs/methods.md.
name: ttp_fast
# Before changing a value, copy this file to storage/methods/ttp_fast-REVISION.yaml and increment
# the revision, so that stored runs keep their defaults.
revision: 4
generator:
  architecture: pattern
  tile: 96
  levels: [1.0, 1.0, 1.0, 0.7, 0.5, 0.35]
  chroma: 1.0
  gate: true
  network: mixing
  width: 32
  blocks: 2
photo_start: 0.6
pattern_search: 0.08
smoothing: null
bound: tanh

views:
  cropped:
    _target_: ttp_lightning.data.views.Augmented
    area: [0.5, 1.0]

terms:
  match: # Eq. 3
    _target_: ttp_lightning.losses.matching.DistributionMatching
    view: cropped
    weight: 0.1
  logit:
    _target_: ttp_lightning.losses.matching.LogitMatching
    view: cropped
    weight: 1.0
  runner_up:
    _target_: ttp_lightning.losses.matching.RunnerUpPenalty
    view: cropped
    weight: 0.6
# These replace `terms` if a surrogate has no classifier.
feature_terms:
  direction:
    _target_: ttp_lightning.losses.matching.DirectionMatching
    view: cropped

window: 0.5
resize_transformers: true
scales: [0.65, 1.3]
warp: null
reuse: 4
target_images: 256
fade_in: 0.7
branch_scale: 0.87
int8: true
optimizer:
  lr: 0.05
  lr_of: {gate: 0.02, network: 2.0e-3}
  warmup_of: {network: 0.5}
  betas: [0.9, 0.99]
  decay: 0.5
batch_size: 4
steps: 6000
epochs: null
train_eps: null
eps: 16
