defaults:
  - command_line
  - _self_

entity: ${oc.env:WANDB_ENTITY,null}
project: ${oc.env:WANDB_PROJECT,ttp-lightning}
victims: [densenet121]

hydra:
  help:
    template: |
      Add a workspace to a W&B project: the target rate by target, victim and eps, and the curves.

        python -m ttp_lightning.dashboard entity=my-team victims=[densenet121,vgg19_bn]

      entity   Your W&B user or team ($WANDB_ENTITY)
      project  ($WANDB_PROJECT, or ttp-lightning)
      victims  The models that your runs score ([densenet121])
