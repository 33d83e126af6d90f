# Writes to OUT/tensorboard/. A resumed run continues its curves.
_target_: pytorch_lightning.loggers.TensorBoardLogger
name: tensorboard
version: ""
default_hp_metric: false
