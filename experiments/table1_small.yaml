title: "Table 1, reduced: target rate (%) of every per-image attack from ResNet-50"
target: [fire_truck, parachute]
victims: [resnet50, densenet121, wide_resnet50_2, resnet18]
rows:
  - {label: Noise, attack: noise}
  - {label: PGD, attack: pgd, paper: [93.74, 1.38, 1.89, null]}
  - {label: MIM, attack: mim, paper: [98.76, 3.37, 3.17, null]}
  - {label: DIM, attack: dim, paper: [99.01, 15.47, 12.61, null]}
  - {label: DIM-TI, attack: dim_ti, paper: [88.91, 2.12, 1.45, null]}
  - {label: Po-TRIP, attack: po_trip, paper: [99.22, 19.43, 15.10, null]}
  - {label: AA, attack: aa}
  - {label: FDA-fd, attack: fda_fd}
  - {label: FDA-N, attack: fda_n}
  - {label: SGM, attack: sgm}
  - {label: SGM-LinBP, attack: sgm_linbp}
  - {label: Logit, attack: logit}
  - {label: CFM, attack: cfm}
