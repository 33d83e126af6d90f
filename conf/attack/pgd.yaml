# Projected gradient descent (Madry et al., 2018). The other iterative attacks override this file.
_target_: ttp_lightning.attacks.iterative.IterativeAttack
name: pgd
goal:
  _target_: ttp_lightning.attacks.goals.CrossEntropy
steps: 10
stride: 2
momentum: 0.0
normalise: true
random_start: true
diversity: null
blur: null
change: null
# A generator file, or a directory of them. Its output is the first iterate.
init: null
