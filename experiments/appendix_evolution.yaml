title: "Supplement, Figures 1, 9 and 10: target patterns from each surrogate of a family"
gallery: true
inferred: That the VGGs are those with BatchNorm, as in their ensemble.
rows:
  - {label: Ours, discriminator: vgg11_bn, method: ttp, target: [french_bulldog, goose]}
  - {label: Ours, discriminator: vgg13_bn, method: ttp, target: [french_bulldog, goose]}
  - {label: Ours, discriminator: vgg16_bn, method: ttp, target: [french_bulldog, goose]}
  - {label: Ours, discriminator: vgg19_bn, method: ttp, target: [french_bulldog, goose]}
  - {label: Ours, discriminator: densenet121, method: ttp, target: [snowmobile, parachute]}
  - {label: Ours, discriminator: densenet161, method: ttp, target: [snowmobile, parachute]}
  - {label: Ours, discriminator: densenet169, method: ttp, target: [snowmobile, parachute]}
  - {label: Ours, discriminator: densenet201, method: ttp, target: [snowmobile, parachute]}
  - {label: Ours, discriminator: resnet18, method: ttp, target: [street_sign, grey_owl]}
  - {label: Ours, discriminator: resnet50, method: ttp, target: [street_sign, grey_owl]}
  - {label: Ours, discriminator: resnet101, method: ttp, target: [street_sign, grey_owl]}
  - {label: Ours, discriminator: resnet152, method: ttp, target: [street_sign, grey_owl]}
