"""The training and validation loaders of one fit."""

from dataclasses import replace

import numpy as np
import pytorch_lightning as pl
from torch.utils.data import DataLoader

from moa_lightning.errors import UserError
from moa_lightning.features.reference import rows_by_group
from moa_lightning.models.network.cells import Cells
from moa_lightning.models.network.sampling import EpochSampler, balanced_once
from moa_lightning.screen.screen import group_codes

VALIDATION_CELLS = 2048  # at most, for the curves; the scores use all


class CropDataModule(pl.LightningDataModule):
    def __init__(
        self, cells: Cells, names: list[str], taught: np.ndarray, watched: np.ndarray, seed: int
    ) -> None:
        """`taught` and `watched` are masks; only cells of the classes in `names` count."""
        super().__init__()
        batches, intake, hardware, recipe = (
            cells.batches(names),
            cells.intake,
            cells.hardware,
            cells.intake.recipe,
        )
        classes = batches.classes
        assert classes is not None
        rows, val = np.flatnonzero(taught & (classes >= 0)), np.flatnonzero(watched & (classes >= 0))
        if recipe.balance == "once":
            rows = balanced_once(rows, classes, group_codes(cells.screen.metadata, ["cell_line"]), seed)
        groups = (
            [rows[own] for own in rows_by_group(classes[rows])] if recipe.balance == "each_epoch" else [rows]
        )
        if recipe.augment.albumentations:
            from moa_lightning.models.network.cell_transforms import CellTransforms  # slow to import

            batches = replace(
                batches,
                transforms=CellTransforms(recipe.augment.albumentations, batches.crops.geometry.shape),
            )
        self.batches, self.intake, self.hardware = batches, intake, hardware
        self.sampler = EpochSampler(groups, recipe.batch_size, seed, hardware.world_size)
        # Validation takes a small share of each epoch's time.
        most = min(VALIDATION_CELLS, max(self.sampler.cells_per_epoch // 8, 32))
        self.val = np.sort(np.random.default_rng(0).permutation(val)[:most])

    def state_dict(self) -> dict[str, int]:
        """After a resume, Lightning draws an epoch before it tells the sampler which one that is."""
        return {"next_epoch": self.sampler.epoch + 1}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.sampler.set_epoch(state["next_epoch"])

    def train_dataloader(self) -> DataLoader:
        assert self.trainer is not None
        sizes = list(map(len, self.sampler.groups))
        if self.trainer.strategy.broadcast(sizes) != sizes:  # ranks with unequal epochs would wait for ever
            raise UserError(
                "The nodes disagree on the cells to train on. Give them the same data and command, "
                "and on unlike hardware add model.skip_inactive=false."
            )
        self.sampler.rank = self.trainer.global_rank
        loader = self.hardware.loader
        return DataLoader(
            self.batches, sampler=self.sampler, persistent_workers=loader["num_workers"] > 0, **loader
        )

    def val_dataloader(self) -> DataLoader:
        """Every rank takes all of these few cells, so none is padded in or counted twice."""
        return self.batches.in_order(self.val, 2 * self.sampler.batch_size, self.hardware)
