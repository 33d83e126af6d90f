title: "Supplement, Table 1: target rate (%) for each target, all sources"
layout: targets
victims: [vgg16, vgg16_sin]
inferred: Without augmentation, the loss is Eq. 3 alone, with smoothing.
rows:
  - label: Unaugmented
    preset: ablation_smoothing
    paper:
      - [56.5, 80.9, 49.0, 43.9, 61.9, 82.9, 56.5, 89.4, 41.3, 72.9]
      - [1.61, 43.1, 0.50, 40.9, 14.9, 9.6, 5.8, 36.2, 6.2, 19.2]
  - label: Ours
    method: ttp
    paper:
      - [56.7, 84.1, 63.7, 94.9, 79.5, 91.5, 76.5, 89.8, 70.4, 80.8]
      - [1.30, 69.6, 11.6, 68.7, 17.0, 15.2, 20.5, 33.2, 35.4, 30.9]
  - label: Ours
    discriminator: resnet_ens
    method: ttp
    paper:
      - [85.1, 94.5, 63.3, 97.8, 90.5, 95.8, 90.7, 96.1, 89.6, 90.4]
      - [17.6, 77.7, 11.4, 77.0, 59.7, 48.4, 56.1, 72.8, 74.1, 41.2]
