# FDA on several layers and the classifier (Inkawhich et al., 2020).
defaults:
  - fda_fd
  - _self_

name: fda_n
steps: 30
goal:
  layers: [0.31, 0.44, 0.56, 0.69, 0.81]
  classifier: 1.0
