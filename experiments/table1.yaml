title: "Table 1: target rate (%), all sources"
victims: [vgg19_bn, densenet121, resnet50, resnet152, wide_resnet50_2]
rows:
  - {label: PGD, discriminator: vgg19_bn, attack: pgd, paper: [95.67, 0.31, 0.30, 0.20, 0.25]}
  - {label: MIM, discriminator: vgg19_bn, attack: mim, paper: [99.91, 0.92, 0.68, 0.36, 0.47]}
  - {label: DIM, discriminator: vgg19_bn, attack: dim, paper: [99.38, 3.10, 2.08, 1.02, 1.29]}
  - {label: DIM-TI, discriminator: vgg19_bn, attack: dim_ti, paper: [89.71, 1.08, 0.66, 0.42, 0.45]}
  - {label: Po-TRIP, discriminator: vgg19_bn, attack: po_trip,
     paper: [99.40, 4.61, 3.21, 1.78, 2.01]}
  - {label: GAP, discriminator: vgg19_bn, method: gap, paper: [98.23, 16.19, 15.83, 5.89, 7.78]}
  - {label: CDA, discriminator: vgg19_bn, method: cda, paper: [98.30, 16.26, 16.22, 5.73, 8.35]}
  - {label: Ours-P, discriminator: vgg19_bn, method: ttp, paintings: true,
     paper: [97.38, 45.53, 42.90, 26.72, 31.00]}
  - {label: Ours, discriminator: vgg19_bn, method: ttp, paper: [98.54, 45.77, 45.87, 27.18, 32.63]}
  - {label: Ours, discriminator: vgg_ens, method: ttp, paper: [97.34, 71.41, 71.68, 50.78, 48.03]}
  - {label: PGD, discriminator: densenet121, attack: pgd, paper: [1.28, 97.40, 1.78, 1.01, 1.37]}
  - {label: MIM, discriminator: densenet121, attack: mim, paper: [1.85, 99.90, 2.71, 1.68, 1.88]}
  - {label: DIM, discriminator: densenet121, attack: dim, paper: [7.31, 98.81, 9.06, 5.78, 6.29]}
  - {label: DIM-TI, discriminator: densenet121, attack: dim_ti,
     paper: [0.91, 88.59, 1.18, 0.77, 0.86]}
  - {label: Po-TRIP, discriminator: densenet121, attack: po_trip,
     paper: [8.10, 99.00, 11.21, 7.83, 8.50]}
  - {label: GAP, discriminator: densenet121, method: gap,
     paper: [39.01, 97.30, 47.85, 39.25, 34.79]}
  - {label: CDA, discriminator: densenet121, method: cda,
     paper: [42.77, 97.22, 54.28, 44.11, 46.01]}
  - {label: Ours-P, discriminator: densenet121, method: ttp, paintings: true,
     paper: [57.91, 97.41, 71.35, 55.57, 53.45]}
  - {label: Ours, discriminator: densenet121, method: ttp,
     paper: [58.90, 97.61, 68.72, 57.11, 56.80]}
  - {label: Ours, discriminator: densenet_ens, method: ttp,
     paper: [76.96, 96.25, 88.81, 83.48, 81.85]}
  - {label: PGD, discriminator: resnet50, attack: pgd, paper: [0.92, 1.38, 93.74, 1.86, 1.89]}
  - {label: MIM, discriminator: resnet50, attack: mim, paper: [1.58, 3.37, 98.76, 3.39, 3.17]}
  - {label: DIM, discriminator: resnet50, attack: dim, paper: [9.14, 15.47, 99.01, 12.45, 12.61]}
  - {label: DIM-TI, discriminator: resnet50, attack: dim_ti, paper: [0.79, 2.12, 88.91, 1.47, 1.45]}
  - {label: Po-TRIP, discriminator: resnet50, attack: po_trip,
     paper: [12.01, 19.43, 99.22, 14.41, 15.10]}
  - {label: GAP, discriminator: resnet50, method: gap, paper: [58.47, 71.72, 96.81, 64.89, 61.82]}
  - {label: CDA, discriminator: resnet50, method: cda, paper: [64.58, 73.57, 96.30, 70.30, 69.27]}
  - {label: Ours-P, discriminator: resnet50, method: ttp, paintings: true,
     paper: [73.09, 84.76, 96.63, 76.27, 75.92]}
  - {label: Ours, discriminator: resnet50, method: ttp, paper: [78.15, 81.64, 97.02, 80.56, 78.25]}
  - {label: Ours, discriminator: resnet_ens, method: ttp,
     paper: [90.43, 94.39, 96.67, 95.48, 92.63]}
