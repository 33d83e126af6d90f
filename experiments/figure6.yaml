title: "Figure 6: target rate (%) under input processing, all sources"
victims: [vgg19_bn, densenet121]
defenses: [jpeg, jpeg_dnn, median, nrp]
eps: [16, 32]
plot: lines
inferred: The budgets. The text names only these two.
rows:
  - {label: GAP, method: gap}
  - {label: CDA, method: cda}
  - {label: Ours, method: ttp}
