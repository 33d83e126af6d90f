# TTP as the paper describes it: Algorithm 1 and Eqs. 1–9.
name: ttp
generator: {architecture: resnet, width: 64, blocks: 6, dropout: 0.5}
smoothing: {size: 3, sigma: 1.0}
bound: clip

views:
  plain:
    _target_: ttp_lightning.data.views.Plain
  augmented:
    # The paper lists these five augmentations. Their strengths are from the authors' code.
    _target_: ttp_lightning.data.views.Augmented
    area: [0.08, 1.0]
    jitter_probability: 0.8
    greyscale_probability: 0.2
    quarter_turns: true

terms:
  match: # Eq. 3
    _target_: ttp_lightning.losses.matching.DistributionMatching
    view: plain
    weight: 1.0
  match_aug: # Eq. 4
    _target_: ttp_lightning.losses.matching.DistributionMatching
    view: augmented
    weight: 1.0
  neighbourhood: # Eq. 8
    _target_: ttp_lightning.losses.matching.NeighbourhoodMatching
    views: [plain, augmented]
    similarity: cosine
    reduction: sum
    weight: 1.0

window: 1.0
warp: null
fade_in: 0.0
branch_scale: 1.0
optimizer: {lr: 1.0e-4, betas: [0.5, 0.999], decay: 0.0}
batch_size: 20
steps: null
epochs: 20
train_eps: null
eps: 16
