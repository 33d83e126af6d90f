# Logs the learning rate of each parameter group.
lr_monitor:
  _target_: pytorch_lightning.callbacks.LearningRateMonitor
