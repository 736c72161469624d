# Shared by every command. The commands make their own folders and logs, so Hydra's are off.
defaults:
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

out: null

hydra:
  output_subdir: null
  run: {dir: .}
  sweep: {subdir: .}
