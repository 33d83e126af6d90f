defaults:
  - command_line
  - _self_

experiment: ???
dry_run: false
rows: null
discriminator: null
target: null
victims: null
defenses: null
eps: null
generators: null
seed: 0
trust: false
precision: auto
device: auto
out: outputs/reproduce
# Filled from the options that are meant for train or for an attack.
passed_on: []

data:
  root: null
  source: null
  target: null
  val: null
  paintings: null
  limit: null

hydra:
  help:
    template: |
      Rerun a table or figure of the paper, and print it beside the paper's.

        python -m ttp_lightning.reproduce experiment=table1 data.root=/data/imagenet dry_run=true
        python -m ttp_lightning.reproduce experiment=table1 data.root=/data/imagenet discriminator=resnet50 \
            rows=[PGD,DIM,Ours] method=ttp_fast target=fire_truck data.limit=100

      experiment      table1 to table4, figure3 to figure7, appendix_targets, appendix_batchnorm,
                      appendix_iterative, appendix_defense_accuracy, appendix_robust_accuracy,
                      appendix_patterns, appendix_evolution, table1_small, or a YAML file of your own
      dry_run         true lists the jobs, what is missing and a time estimate, and stops
      data.root       ImageNet, with train/ and val/; or data.source, data.target and data.val
      data.paintings  A folder of paintings, for the rows called Ours-P
      generators      Generators of your own, to score in rows beside the others
      out             The folder that all experiments share (outputs/reproduce)

      These make an experiment smaller:
      rows            Keep the rows with these labels
      discriminator   Keep the rows with these source models
      target, victims, defenses, eps
                      In place of the experiment's own
      data.limit      Score a seeded sample of this many images
      method          In place of ttp, such as ttp_fast or ttp_released
      trainer.*, method.*, attack.*, data.size, data.batch_size, ...
                      Passed on to each run or attack that has the setting

      seed, trust, precision and device are as in evaluate. The same command resumes.
