title: "Supplement, Table 4: clean accuracy (%) after robust training"
layout: accuracy
# Evaluation requires an attack and a target, but this table reports only the clean images.
target: fire_truck
victims:
  - resnet50
  - resnet50_sin
  - resnet50_sin_in
  - resnet50_augmix
  - resnet50_linf_eps0.5
  - resnet50_linf_eps1.0
  - resnet50_l2_eps0.1
  - resnet50_l2_eps0.5
  - vgg16
  - vgg16_sin
compared_with:
  resnet50_sin: resnet50
  resnet50_sin_in: resnet50
  resnet50_augmix: resnet50
  resnet50_linf_eps0.5: resnet50
  resnet50_linf_eps1.0: resnet50
  resnet50_l2_eps0.1: resnet50
  resnet50_l2_eps0.5: resnet50
  vgg16_sin: vgg16
inferred: The images of one class are excluded, whereas the paper scores all 50,000.
rows:
  - label: Clean
    attack: noise
    paper: [76.15, 60.18, 74.59, 77.53, 73.73, 72.05, 74.78, 73.16, 71.59, 52.26]
