"""The `trainer.*` keys: where a network runs, and at what precision."""

import os
from dataclasses import dataclass, field
from typing import Any, Self

import torch

from moa_lightning.errors import UserError, not_among
from moa_lightning.models.ranks import is_follower, local_rank

PRECISIONS = {"32-true": torch.float32, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


@dataclass(frozen=True)
class Hardware:
    accelerator: str = "auto"
    devices: Any = 1
    num_nodes: int = 1
    precision: Any = "auto"
    max_epochs: int | None = None
    workers: int | str = "auto"
    compile: bool = False
    others: dict[str, Any] = field(default_factory=dict)  # further arguments of Lightning's Trainer

    @classmethod
    def from_config(cls, keys: dict[str, Any]) -> Self:
        own = {key: value for key, value in keys.items() if key in cls.__dataclass_fields__}
        return cls(**own, others={key: value for key, value in keys.items() if key not in own})

    def __post_init__(self) -> None:
        if self.accelerator not in (choices := ("auto", "cpu", "gpu", "cuda", "mps")):
            raise not_among("trainer.accelerator", self.accelerator, "an accelerator", choices)
        if self.device.type == "cuda" and not torch.cuda.is_available():
            raise UserError(f"trainer.accelerator={self.accelerator}, but PyTorch finds no GPU here.")
        if self.precision_name not in PRECISIONS:
            raise not_among("trainer.precision", self.precision, "a precision", ["auto", *PRECISIONS])
        for key, least, free in [("max_epochs", 1, None), ("workers", 0, "auto"), ("num_nodes", 1, 1)]:
            if (value := getattr(self, key)) != free and not (isinstance(value, int) and value >= least):
                raise UserError(f"trainer.{key}={value} should be a whole number, {least} or more.")

    @property
    def device(self) -> torch.device:
        if self.accelerator in ("cpu", "mps"):
            return torch.device(self.accelerator)
        if self.accelerator == "auto" and not torch.cuda.is_available():
            return torch.device("cpu")
        return torch.device(
            "cuda", self.devices[local_rank()] if isinstance(self.devices, list) else local_rank()
        )

    @property
    def devices_per_node(self) -> int:
        if self.devices in ("auto", -1):
            return torch.cuda.device_count() if self.device.type == "cuda" else 1
        if not isinstance(self.devices, list) and not (isinstance(self.devices, int) and self.devices > 0):
            raise UserError(f"trainer.devices={self.devices} should be a number, a list of GPUs or auto.")
        return len(self.devices) if isinstance(self.devices, list) else self.devices

    @property
    def follows(self) -> bool:
        return is_follower(vars(self))

    @property
    def world_size(self) -> int:
        return self.devices_per_node * self.num_nodes

    @property
    def precision_name(self) -> str:
        if self.precision != "auto":
            return {"32": "32-true", "16": "16-mixed", "bf16": "bf16-mixed"}.get(
                str(self.precision), self.precision
            )
        if self.device.type == "cuda":
            return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
        native = self.device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16")
        return "bf16-mixed" if native else "32-true"

    @property
    def dtype(self) -> torch.dtype:
        return PRECISIONS[self.precision_name]

    @property
    def loader(self) -> dict[str, Any]:
        """Arguments of a DataLoader. On a CPU, a worker would only take a core from the network."""
        on_gpu = self.device.type == "cuda"
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        workers = (
            min(8, cores // self.devices_per_node - 1) * on_gpu if self.workers == "auto" else self.workers
        )
        prefetch = {"prefetch_factor": 4} if int(workers) > 0 else {}
        return {"batch_size": None, "num_workers": max(int(workers), 0), "pin_memory": on_gpu, **prefetch}
