title: "Figure 5: target rate (%) from unsupervised features"
victims: [vgg19_bn, densenet121, resnet152, wide_resnet50_2]
plot: bars
inferred: The victims, the baselines' surrogate, and MoCo's version (v2, without its projection head).
rows:
  - {label: GAP, discriminator: resnet50, method: gap}
  - {label: CDA, discriminator: resnet50, method: cda}
  - {label: Ours, discriminator: moco_v2, method: ttp}
