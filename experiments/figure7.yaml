title: "Figure 7: target rate (%) as each component is added"
victims: [vgg16_sin]
plot: bars
inferred: The epochs. The text names only 1 and 20.
rows:
  - {label: GAP, method: gap}
  - {label: CDA, method: cda}
  - {label: Matching, preset: ablation_matching}
  - {label: Smoothing, preset: ablation_smoothing}
  - {label: Augmentation, preset: ablation_augmentation}
  - {label: Ours-1-epoch, method: ttp, options: [method.epochs=1]}
  - {label: Ours, method: ttp}
