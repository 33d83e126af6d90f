# The choices of benchmarks.transfer --recipes, as overrides of train. DATA is its first argument.
ttp_fast: []
strong: [preset=strong]
real_data: [data.root=DATA]
universal: [method.generator.width=0, method.generator.gate=false]
ttp: [method=ttp, data.batch_size=4]

# Ablations: each reverts one difference between ttp_fast and the paper's method.
no_photo_start: [method.photo_start=null]
no_search: [method.pattern_search=null]
no_runner_up: [method.terms.runner_up=null]
no_repeat: [method.generator.tile=224]
no_coarse_levels: ["method.generator.levels=[1.0]"]
no_gate: [method.generator.gate=false]
no_network: [method.generator.width=0]
smoothed: ["method.smoothing={size:3,sigma:1.0}"]
no_logit: [method.terms.logit=null, method.terms.runner_up=null, method.terms.match.weight=1.0]
no_window: [method.window=1.0]
no_scales: [method.scales=null]
no_reuse: [method.reuse=null]
no_fade_in: [method.fade_in=0.0]
no_branch_scale: [method.branch_scale=1.0]
no_int8: [method.int8=false]
no_decay: [method.optimizer.decay=0.0]
no_network_warmup: [method.optimizer.warmup_of.network=0.0]
with_warp: ["method.warp={zoom:1.03,radians:0.05,shift:0.01}"]
with_neighbourhood:
  - +method.views.plain._target_=ttp_lightning.data.views.Plain
  - +method.terms.neighbourhood._target_=ttp_lightning.losses.matching.NeighbourhoodMatching
  - +method.terms.neighbourhood.views=[plain,cropped]
