"""What one run is asked to do, and where it keeps its work."""

import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from moa_lightning.errors import UserError, listing
from moa_lightning.files import digest, read_json, write_json
from moa_lightning.models.interface import Fitting, Model, Tracker, Transfer
from moa_lightning.models.ranks import is_follower
from moa_lightning.screen.design import IMAGE
from moa_lightning.screen.screen import Screen
from moa_lightning.training.curves import Curves

REPLACED = ("model", "before", "folds", "checkpoints", "predictions", "metrics.json")  # by a run, in `out`


@dataclass(frozen=True)
class Job:
    experiment: str
    out: Path
    seed: int
    folds: list[str]
    init_from: Path | None = None
    trainer: dict[str, Any] = field(default_factory=dict)
    transfer: Transfer = field(default_factory=Transfer)
    tracker: Tracker | None = None

    @property
    def follows(self) -> bool:
        return is_follower(self.trainer)

    @property
    def checkpoints(self) -> Path:
        return self.out / "checkpoints"

    def folder(self, fold: str) -> Path:
        return self.out if len(self.folds) == 1 else self.out / "folds" / folder_name(fold)

    def fitting(self, fold: str, stage: str) -> Fitting:
        curves = None if self.follows else Curves(self.out / "curves.csv", fold, stage, self.tracker)
        folder = self.checkpoints / f"{folder_name(fold)}-{stage}"
        return Fitting(self.seed, folder, curves, self.transfer)

    def claim(self, screen: Screen, model: Model, split: pd.DataFrame) -> None:
        """Work found in `out` is taken up only if it came from the same data, split and model."""
        columns = list(dict.fromkeys([*IMAGE, "batch", *screen.design.treatment, screen.design.label]))
        tables = [screen.metadata[columns], screen.features]
        now = {
            "data": digest(
                [asdict(screen.design), screen.crops.digests if screen.crops else None, *map(_hashed, tables)]
            ),
            "split": digest([self.experiment, self.seed, _hashed(split)]),
            "model": digest([asdict(model.recipe), asdict(self.transfer), self.trainer.get("max_epochs")]),
            "init_from": self.init_from and str(self.init_from),
        }
        path = self.out / ".job.json"
        if found := [name for name in REPLACED if (self.out / name).exists()]:
            if not path.exists():
                raise UserError(f"{self.out} holds {listing(found)} of unknown origin. Give another out=.")
            before = read_json(path)
            for what, value in now.items():
                if before.get(what) != value:
                    raise UserError(f"{self.out} holds a run whose {what} was different. Give another out=.")
        if not self.follows:
            write_json(now, path)


def folder_name(fold: str) -> str:
    """A fold is named after a line or compound, which may hold any character."""
    safe = re.sub(r"[^\w+-]+", "_", fold)[:80]
    return safe if safe == fold else f"{safe}-{digest(fold)[:6]}"


def _hashed(table: pd.DataFrame | None) -> int | None:
    return None if table is None else int(pd.util.hash_pandas_object(table).to_numpy().sum())
