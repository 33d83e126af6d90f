methods:
  cda:
    directory: cda-resnet18-eps16-1d0454
    recipe: e9e3c9
    losses: [13.64654, 9.01472, 8.55915]
  gap:
    directory: gap-resnet18-eps16-cecd37
    recipe: 47d559
    losses: [3.1325, 2.64458, 3.08853]
  ttp:
    directory: ttp-resnet18-eps16-ee2f16
    recipe: 5c272c
    losses: [77.29115, 59.62454, 70.149]
  ttp_fast:
    directory: ttp_fast-resnet18-eps16-b30012
    recipe: 7489a5
    losses: [4.45088, 3.7767, 3.0581]
  ttp_released:
    directory: ttp_released-resnet18-eps16-94bcc4
    recipe: 0d6e60
    losses: [109.48512, 93.23167, 110.76961]
attacks:
  aa:
    digest: 9a8ec66832e5
    overrides: [attack.steps=1]
  cfm:
    digest: bbb6467806e9
    overrides: [attack.steps=1]
  dim:
    digest: 2d141f7f90e2
    overrides: [attack.steps=1]
  dim_ti:
    digest: 58cc977beb75
    overrides: [attack.steps=1]
  fda_fd:
    digest: 428a7da12c2f
    overrides: [attack.steps=1, attack.goal.examples=2, attack.goal.fitting_steps=1]
  fda_n:
    digest: a66e85abeffb
    overrides: [attack.steps=1, attack.goal.examples=2, attack.goal.fitting_steps=1]
  logit:
    digest: 2d3c618512e5
    overrides: [attack.steps=1]
  mim:
    digest: 98cb0585a24a
    overrides: [attack.steps=1]
  noise:
    digest: 2814dc783d24
    overrides: []
  pgd:
    digest: b7a4e4679ff3
    overrides: [attack.steps=1]
  po_trip:
    digest: 2b8cf8e35734
    overrides: [attack.steps=1]
  sgm:
    digest: b172224a231f
    overrides: [attack.steps=1, attack.goal._target_=ttp_lightning.attacks.goals.CrossEntropy]
  sgm_linbp:
    digest: 49620ec5ee57
    overrides: [attack.steps=1]
