# Weights & Biases, besides the run's own files. Online, it uploads the config, scores, predictions and example cells.
kind: wandb
project: moa_lightning
entity: null  # a team; null: your default one
group: null   # null: a sweep's jobs are grouped by the name of its out= folder
mode: null    # online or offline; null: WANDB_MODE, or else online
