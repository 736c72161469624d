"""A screen's cells as one network takes them: matched to its crops, and referred to their controls."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from moa_lightning.features.reference import rows_by_group
from moa_lightning.models.network.batches import Batches
from moa_lightning.models.network.controls import Controls, Summaries
from moa_lightning.models.network.hardware import Hardware
from moa_lightning.models.network.intake import Intake
from moa_lightning.models.network.pixels import brightness
from moa_lightning.progress import progress
from moa_lightning.screen.screen import Screen, sample_rows

PIXELS_PER_BATCH = {"cpu": 2**18, "cuda": 2**23, "mps": 2**21}  # on a CPU, activations should fit the cache

Embed = Callable[["Cells", np.ndarray], np.ndarray]


class Cells:
    def __init__(self, screen: Screen, intake: Intake, hardware: Hardware, with_controls: bool) -> None:
        assert screen.crops is not None
        self.screen, self.crops, self.intake, self.hardware = screen, screen.crops, intake, hardware
        self.controls = Controls.of(screen) if with_controls else None
        self.reference = np.zeros((len(screen), len(intake.match.channels) + 1), np.float32)

    def refer(self, usual: list[float], known: Summaries) -> None:
        """Find the brightness that each cell is compared with: its plate's controls', or else `usual`."""
        if self.controls is not None and self.intake.recipe.standardise:
            sums = self.controls.sums(self.brightness, len(self.intake.match.channels), known)
            self.reference = self.controls.brightness(sums)[self.controls.well]
        elif usual:
            self.reference[:] = [*usual, 1]

    def brightness(self, rows: np.ndarray) -> np.ndarray:
        pieces = (torch.from_numpy(self.crops.read(own)) for own in np.array_split(rows, -(-len(rows) // 64)))
        return np.concatenate([brightness(self.intake.match(crops)) for crops in pieces])

    def batches(self, classes: list[str]) -> Batches:
        return Batches(self.crops, self.reference, pd.Index(classes).get_indexer(self.screen.labels))

    def images(self, rows: np.ndarray, copies: int = 1) -> Iterator[tuple[Tensor, Tensor]]:
        """Batches of input on the device, with room for a backbone to take each cell `copies` times."""
        device, (height, width) = self.hardware.device, self.intake.size
        size = max(PIXELS_PER_BATCH[device.type] // (copies * height * width), 1)
        loader = Batches(self.crops, self.reference).in_order(rows, size, self.hardware)
        for batch in progress(loader, "Reading cells"):
            yield self.intake(
                batch | {key: batch[key].to(device, non_blocking=True) for key in ("crops", "reference")}
            )

    def spread(self, among: np.ndarray, most: int) -> np.ndarray:
        """Up to `most` of these cells, from many wells."""
        rows = sample_rows(self.screen, among, 16)
        return rows[:: max(-(-len(rows) // most), 1)]

    def centred(self, embed: Embed, rows: np.ndarray, known: Summaries) -> np.ndarray:
        """These cells' embeddings, less the mean of their plate's controls."""
        assert self.controls is not None
        embeddings, positions = embed(self, rows), pd.Index(rows)

        def measure(controls: np.ndarray) -> np.ndarray:
            found = positions.get_indexer(controls)
            return embeddings[found] if found.min() >= 0 else embed(self, controls)

        centres = self.controls.centres(self.controls.sums(measure, embeddings.shape[1], known))
        for own in rows_by_group(wells := self.controls.well[rows]):
            embeddings[own] -= centres[wells[own[0]]]
        return embeddings

    def origin(self, embed: Embed, width: int, known: Summaries) -> np.ndarray:
        """The mean embedding of the controls, or of all cells where there are none."""
        if self.controls is None:
            return embed(self, self.spread(np.ones(len(self.screen), bool), 1024)).mean(axis=0)
        sums = self.controls.sums(lambda rows: embed(self, rows), width, known)
        return (sums.sum(axis=0) / self.controls.cells.sum()).astype(np.float32)
