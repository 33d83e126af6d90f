# @package _global_
# Disables Hydra's directories and logs: a command writes only to out= and the cache directory.
defaults:
  - override /hydra/hydra_logging: none
  - override /hydra/job_logging: none
  - override /hydra/launcher: processes

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${oc.env:TTP_SWEEP,${ttp_cache:}/sweeps}
    subdir: .
  job:
    chdir: false
