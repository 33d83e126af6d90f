# Hydra's submitit launcher, with one task per rank. A job that times out is requeued.
defaults:
  - submitit_slurm

nodes: ${oc.select:trainer.num_nodes,1}
tasks_per_node: ${oc.select:trainer.devices,1}
gpus_per_node: ${oc.select:trainer.devices,1}
cpus_per_task: 8
mem_gb: 32
timeout_min: 240
max_num_timeout: 100
