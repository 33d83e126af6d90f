title: "Supplement, Figure 2: target rate (%) with and without BatchNorm"
victims: [vgg11, vgg11_bn, vgg13, vgg13_bn, vgg16, vgg16_bn, vgg19, vgg19_bn]
plot: heatmap
inferred: The grid of models. The text names only their families.
rows:
  - {label: Ours, discriminator: densenet121, method: ttp}
  - {label: Ours, discriminator: densenet161, method: ttp}
  - {label: Ours, discriminator: densenet169, method: ttp}
  - {label: Ours, discriminator: densenet201, method: ttp}
  - {label: Ours, discriminator: resnet18, method: ttp}
  - {label: Ours, discriminator: resnet50, method: ttp}
  - {label: Ours, discriminator: resnet101, method: ttp}
  - {label: Ours, discriminator: resnet152, method: ttp}
