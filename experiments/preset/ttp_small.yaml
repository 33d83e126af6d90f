# @package _global_
# The paper's loss and views at a size that shows learning within minutes on a CPU.
defaults:
  - override /method: ttp

data: {size: 64}
method:
  name: ttp_small
  generator: {width: 16, blocks: 3}
  optimizer: {lr: 1.0e-3}
  batch_size: 8
  steps: 1200
  epochs: null
  eps: 32
