# ttp_fast for many targets in one generator. See docs/methods.md.
# It inherits ttp_fast's revision, and so its archived defaults.
defaults:
  - ttp_fast
  - _self_

name: ttp_multi
generator:
  conditioned: true
optimizer:
  lr_of: {conditioning: 5.0e-3}
  warmup_of: {conditioning: 0.5}
cuda_batch_size: 256
steps: null
steps_per_target: 6000
