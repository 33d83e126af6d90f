_target_: pytorch_lightning.loggers.WandbLogger
project: ${oc.env:WANDB_PROJECT,ttp-lightning}
