# With -m, each job of the sweep becomes a SLURM job: hydra.launcher.partition=gpu hydra.launcher.gpus_per_node=1
defaults:
  - submitit_slurm

timeout_min: 240
cpus_per_task: 8
mem_gb: 32
max_num_timeout: 20  # a job that runs out of time is requeued, as a pre-empted one is, and goes on
name: moa_lightning
