command: train
target: '555'
discriminator: resnet18
eps: null
seed: 0
init: null
trust: false
victims: []
precision: auto
compile: auto
checkpoint_seconds: 180.0
out: unfinished
data:
  root: null
  val: null
  limit: 1000
  batch_size: 4
  source: null
  target: null
  source_limit: 64
  target_limit: 1300
  size: 64
  workers: 0
method:
  name: ttp_fast
  generator:
    architecture: pattern
    tile: 8
    chroma: 0.5
    gate: true
    width: 2
    blocks: 2
  smoothing:
    size: 3
    sigma: 1.0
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
  warp:
    zoom: 1.1
    radians: 0.05
    shift: 0.01
  fade_in: 0.3
  branch_scale: 0.87
  optimizer:
    lr: 0.1
    lr_of:
      gate: 0.02
      network: 0.0005
    betas:
    - 0.9
    - 0.99
    decay: 0.5
  batch_size: 4
  steps: 3000
  epochs: null
  train_eps: null
  eps: 16
trainer:
  max_steps: 4
  max_epochs: null
  max_time: null
  accelerator: auto
  devices: 1
  log_every_n_steps: 1
logger: {}
resolved:
  target: n03345487
  discriminator: resnet18.tv_in1k
  train_eps: 16
  eps: 16
  batch_size: 4
  sources: 64 starter crops of 8 scikit-image photos (668074257795)
  targets: derived
  init: null
