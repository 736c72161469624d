"""Which process of a distributed job this is, read without importing torch."""

import os
from typing import Any


def is_launched() -> bool:
    """Whether torchrun or srun has started one process for each device."""
    return "TORCHELASTIC_RUN_ID" in os.environ or int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1


def local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK") or os.environ["SLURM_LOCALID"]) if is_launched() else 0


def is_follower(trainer: dict[str, Any]) -> bool:
    """A follower lends its devices to each fit. It predicts nothing and writes nothing."""
    if trainer.get("devices", 1) == 1 and trainer.get("num_nodes", 1) == 1:
        return False
    if is_launched():
        return int(os.environ.get("RANK") or os.environ["SLURM_PROCID"]) > 0
    return trainer.get("num_nodes", 1) > 1 and int(os.environ.get("NODE_RANK", 0)) > 0
