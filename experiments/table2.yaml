title: "Table 2: target rate (%), subset of sources"
protocol: subset_source
victims: [vgg19_bn, densenet121, resnet50]
rows:
  - {label: AA, discriminator: vgg19_bn, attack: aa, paper: [null, 0.8, 0.6]}
  - {label: FDA-fd, discriminator: vgg19_bn, attack: fda_fd, paper: [null, 3.0, 2.1]}
  - {label: FDA-N, discriminator: vgg19_bn, attack: fda_n, paper: [null, 6.0, 5.4]}
  - {label: CDA, discriminator: vgg19_bn, method: cda, paper: [null, 17.82, 17.09]}
  - {label: Ours-P, discriminator: vgg19_bn, method: ttp, paintings: true,
     paper: [null, 48.56, 44.47]}
  - {label: Ours, discriminator: vgg19_bn, method: ttp, paper: [null, 48.29, 47.07]}
  - {label: AA, discriminator: densenet121, attack: aa, paper: [0.0, null, 0.0]}
  - {label: FDA-fd, discriminator: densenet121, attack: fda_fd, paper: [34.0, null, 34.0]}
  - {label: FDA-N, discriminator: densenet121, attack: fda_n, paper: [42.0, null, 48.3]}
  - {label: CDA, discriminator: densenet121, method: cda, paper: [44.84, null, 53.73]}
  - {label: Ours-P, discriminator: densenet121, method: ttp, paintings: true,
     paper: [59.81, null, 71.32]}
  - {label: Ours, discriminator: densenet121, method: ttp, paper: [61.75, null, 69.60]}
  - {label: AA, discriminator: resnet50, attack: aa, paper: [1.1, 2.0, null]}
  - {label: FDA-fd, discriminator: resnet50, attack: fda_fd, paper: [16.0, 21.0, null]}
  - {label: FDA-N, discriminator: resnet50, attack: fda_n, paper: [32.1, 48.3, null]}
  - {label: CDA, discriminator: resnet50, method: cda, paper: [68.55, 75.68, null]}
  - {label: Ours-P, discriminator: resnet50, method: ttp, paintings: true,
     paper: [75.18, 85.71, null]}
  - {label: Ours, discriminator: resnet50, method: ttp, paper: [79.04, 84.42, null]}
