command: train
target: '99'
discriminator: resnet18
fusion: auto
eps: null
seed: 0
init: null
trust: false
victims: resnet18
precision: auto
compile: auto
checkpoint_seconds: 180.0
out: null
data:
  root: null
  source: null
  target: null
  val: null
  limit: 2
  batch_size: 4
  size: 64
  labels: auto
  source_limit: 64
  target_limit: 1300
  workers: 0
method:
  name: ttp_fast
  generator:
    architecture: pattern
    tile: 8
    levels:
    - 1.0
    - 1.0
    - 1.0
    - 0.7
    - 0.5
    - 0.35
    chroma: 1.0
    gate: true
    network: mixing
    width: 2
    blocks: 2
  smoothing: null
  bound: tanh
  views:
    cropped:
      _target_: ttp_lightning.data.views.Augmented
      area:
      - 0.5
      - 1.0
  terms:
    match:
      _target_: ttp_lightning.losses.matching.DistributionMatching
      view: cropped
      weight: 0.1
    logit:
      _target_: ttp_lightning.losses.matching.LogitMatching
      view: cropped
      weight: 1.0
  window: 0.5
  warp: null
  fade_in: 0.5
  branch_scale: 0.87
  optimizer:
    lr: 0.05
    lr_of:
      gate: 0.02
      network: 0.002
    warmup_of:
      network: 0.5
    betas:
    - 0.9
    - 0.99
    decay: 0.5
  batch_size: 4
  steps: 6000
  epochs: null
  train_eps: null
  eps: 16
  revision: 3
  scales:
  - 0.65
  - 1.3
  photo_start: 0.6
  reuse: 4
  target_images: 256
  int8: true
  feature_terms: null
trainer:
  max_steps: 4
  max_epochs: null
  max_time: null
  accelerator: auto
  devices: 1
  log_every_n_steps: 10
logger: {}
resolved:
  target: n01855672
  discriminator: resnet18.tv_in1k
  train_eps: 16
  eps: 16
  batch_size: 4
  sources: 64 starter crops of 8 scikit-image photos (668074257795)
  targets: derived
  init: null
