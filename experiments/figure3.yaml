title: "Figure 3: fire truck adversaries from DenseNet-121"
target: fire_truck
gallery: true
rows:
  - {label: Ours, discriminator: densenet121, method: ttp}
