title: "Table 3: target rate (%), all sources"
target: paper100
victims: [vgg19_bn, densenet121, resnet152, wide_resnet50_2, resnet50_sin]
rows:
  - {label: GAP, method: gap, paper: [47.87, 58.10, 54.72, 49.65, 7.1]}
  - {label: CDA, method: cda, paper: [53.41, 60.34, 57.67, 51.23, 7.6]}
  - {label: Ours, method: ttp, paper: [69.55, 77.48, 75.74, 74.61, 31.0]}
