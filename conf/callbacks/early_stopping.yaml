# Ends the run after three validations without a higher target rate, averaged over the victims.
early_stopping:
  _target_: pytorch_lightning.callbacks.EarlyStopping
  monitor: val/target_rate
  mode: max
  patience: 3
