title: "Table 4: target rate (%) on robustly trained ResNet-50s, all sources"
eps: [16, 32]
victims:
  - resnet50_augmix
  - resnet50_sin_in
  - resnet50_sin
  - resnet50_linf_eps0.5
  - resnet50_linf_eps1.0
  - resnet50_l2_eps0.1
  - resnet50_l2_eps0.5
inferred: That separate generators are trained for each budget. The text does not say.
rows:
  - label: GAP
    method: gap
    paper:
      - [51.57, 76.92, 12.96, 1.88, 0.34, 23.41, 0.92]
      - [54.86, 81.15, 28.07, 26.32, 6.36, 59.04, 16.53]
  - label: CDA
    method: cda
    paper:
      - [59.79, 75.93, 9.21, 2.10, 0.39, 23.89, 1.18]
      - [63.18, 76.81, 19.65, 27.60, 6.74, 57.54, 16.07]
  - label: Ours
    method: ttp
    paper:
      - [73.09, 87.40, 30.17, 4.63, 0.56, 45.40, 1.99]
      - [78.66, 91.27, 41.52, 46.82, 16.35, 75.97, 30.94]
  - label: Ours
    discriminator: resnet_ens
    method: ttp
    paper:
      - [88.79, 92.96, 57.75, 14.23, 1.24, 74.95, 7.62]
      - [89.96, 94.15, 70.70, 70.22, 34.21, 90.42, 58.25]
