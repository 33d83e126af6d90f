title: "Figure 4: target rate (%) within a family, all sources"
plot: heatmap
inferred: The grid of models. The surrogates are the members of the three ensembles.
rows:
  - label: GAP
    discriminator: resnet18
    method: gap
    victims: &resnets [resnet18, resnet50, resnet101, resnet152]
  - {label: GAP, discriminator: resnet50, method: gap, victims: *resnets}
  - {label: GAP, discriminator: resnet101, method: gap, victims: *resnets}
  - {label: GAP, discriminator: resnet152, method: gap, victims: *resnets}
  - {label: CDA, discriminator: resnet18, method: cda, victims: *resnets}
  - {label: CDA, discriminator: resnet50, method: cda, victims: *resnets}
  - {label: CDA, discriminator: resnet101, method: cda, victims: *resnets}
  - {label: CDA, discriminator: resnet152, method: cda, victims: *resnets}
  - {label: Ours, discriminator: resnet18, method: ttp, victims: *resnets}
  - {label: Ours, discriminator: resnet50, method: ttp, victims: *resnets}
  - {label: Ours, discriminator: resnet101, method: ttp, victims: *resnets}
  - {label: Ours, discriminator: resnet152, method: ttp, victims: *resnets}
  - label: GAP
    discriminator: densenet121
    method: gap
    victims: &densenets [densenet121, densenet161, densenet169, densenet201]
  - {label: GAP, discriminator: densenet161, method: gap, victims: *densenets}
  - {label: GAP, discriminator: densenet169, method: gap, victims: *densenets}
  - {label: GAP, discriminator: densenet201, method: gap, victims: *densenets}
  - {label: CDA, discriminator: densenet121, method: cda, victims: *densenets}
  - {label: CDA, discriminator: densenet161, method: cda, victims: *densenets}
  - {label: CDA, discriminator: densenet169, method: cda, victims: *densenets}
  - {label: CDA, discriminator: densenet201, method: cda, victims: *densenets}
  - {label: Ours, discriminator: densenet121, method: ttp, victims: *densenets}
  - {label: Ours, discriminator: densenet161, method: ttp, victims: *densenets}
  - {label: Ours, discriminator: densenet169, method: ttp, victims: *densenets}
  - {label: Ours, discriminator: densenet201, method: ttp, victims: *densenets}
  - label: GAP
    discriminator: vgg11_bn
    method: gap
    victims: &vggs [vgg11_bn, vgg13_bn, vgg16_bn, vgg19_bn, vgg11, vgg13, vgg16, vgg19]
  - {label: GAP, discriminator: vgg13_bn, method: gap, victims: *vggs}
  - {label: GAP, discriminator: vgg16_bn, method: gap, victims: *vggs}
  - {label: GAP, discriminator: vgg19_bn, method: gap, victims: *vggs}
  - {label: CDA, discriminator: vgg11_bn, method: cda, victims: *vggs}
  - {label: CDA, discriminator: vgg13_bn, method: cda, victims: *vggs}
  - {label: CDA, discriminator: vgg16_bn, method: cda, victims: *vggs}
  - {label: CDA, discriminator: vgg19_bn, method: cda, victims: *vggs}
  - {label: Ours, discriminator: vgg11_bn, method: ttp, victims: *vggs}
  - {label: Ours, discriminator: vgg13_bn, method: ttp, victims: *vggs}
  - {label: Ours, discriminator: vgg16_bn, method: ttp, victims: *vggs}
  - {label: Ours, discriminator: vgg19_bn, method: ttp, victims: *vggs}
