# The targeted leaderboard in the README of Trustworthy-AI-Group/TransferAttack, at commit 2663e4a.
title: "TransferAttack: target rate (%) from ResNet-50"
reference: TransferAttack
image_count: 1000
crop: resize
target: paper10
victims: [resnet50.tv2_in1k, vgg16, mobilenet_v2, inception_v3, vit_b16, pit_b, visformer_s, swin_t]
preprocessing:
  # timm would use the training size, 176.
  resnet50.tv2_in1k: {size: 224}
  # The leaderboard normalizes to [-1, 1], and torchvision's transform_input then normalizes again.
  inception_v3: {mean: [0.532751, 0.598214, 0.708889], std: [1.091703, 1.116071, 1.111111]}
plot: bars
notes:
  - >-
    Weights: mobilenet_v2 is timm's ra_in1k, where TransferAttack has torchvision's V2. It does not
    pin its transformers, which are timm's defaults here. Our surrogate has the V1 weights, so the
    V2 resnet50 is a black-box victim.
  - >-
    Protocol: we omit the images of the target class, which TransferAttack scores. We round
    perturbed pixels, and it truncates them. Images of another size than 224 pixels are resized
    bilinearly here, and bicubically there.
rows:
  - {label: TTP, published: true, paper: [71.1, 71.8, 52.4, 32.8, 8.0, 12.6, 47.8, 30.5]}
  - {label: M3D, published: true, paper: [88.5, 89.2, 79.8, 59.0, 32.5, 35.8, 76.4, 60.5]}
  - {label: Ours, method: ttp_multi}
