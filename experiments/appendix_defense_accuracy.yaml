title: "Supplement, Table 3: clean accuracy (%) under input processing"
layout: accuracy
# Evaluation requires an attack and a target, but this table reports only the clean images.
target: fire_truck
victims: [vgg19_bn, densenet121, resnet50]
defenses: [none, jpeg, median, nrp]
inferred: The images of one class are excluded, whereas the paper scores all 50,000.
rows:
  - label: Clean
    attack: noise
    paper:
      - [74.24, 67.34, 53.86, 72.00]
      - [74.65, 68.92, 61.27, 72.01]
      - [76.15, 70.82, 61.30, 73.21]
