_target_: hydra_plugins.ttp_lightning_launcher.ProcessLauncher
# The count of parallel jobs. If gpus is a list, one job runs on each GPU instead.
jobs: 1
gpus: null
