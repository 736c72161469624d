"""Batches of crops. They travel as they are stored, and become floats on the device."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, Dataset

from moa_lightning.models.network.hardware import Hardware
from moa_lightning.models.network.sampling import Draw
from moa_lightning.screen.crops import Crops

# For a few batches, workers cost more than they save.
IN_PROCESS: dict[str, Any] = {"num_workers": 0, "prefetch_factor": None}


@dataclass
class Batches(Dataset):
    """Holds arrays only: a table of strings would be copied, bit by bit, into every worker."""

    crops: Crops
    reference: np.ndarray  # for each cell, as `pixels.standardised` takes it
    classes: np.ndarray | None = None  # -1 where a cell has none of the model's
    transforms: Callable[[np.ndarray, int], np.ndarray] | None = None

    def __getitem__(self, draw: Draw) -> dict[str, Any]:
        rows, seed = draw
        crops = self.crops.read(rows)
        if seed and self.transforms:
            crops = self.transforms(crops, seed)
        batch = {"crops": crops, "reference": self.reference[rows], "seed": seed}
        return batch if self.classes is None else batch | {"classes": self.classes[rows]}

    def in_order(self, rows: np.ndarray, batch_size: int, hardware: Hardware) -> DataLoader:
        draws = [(rows[start : start + batch_size], 0) for start in range(0, len(rows), batch_size)]
        return DataLoader(self, sampler=draws, **hardware.loader | ({} if len(draws) > 8 else IN_PROCESS))
