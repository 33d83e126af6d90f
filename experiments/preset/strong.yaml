# @package _global_
# ttp_fast against the mean logits of two surrogate families, for four times the default's FLOPs.
discriminator: [resnet50, convnext_t]
method:
  steps: 12000
  steps_per_target: 12000
