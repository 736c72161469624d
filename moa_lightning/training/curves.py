"""Training curves: kept in curves.csv, and passed on to the user's tracker."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from moa_lightning.files import write_table
from moa_lightning.models.interface import Tracker


@dataclass(frozen=True)
class Curves:
    path: Path
    fold: str
    stage: str  # fit or tune
    tracker: Tracker | None

    def log(self, values: dict[str, float], step: int) -> None:
        """An epoch that is repeated after a resume replaces its earlier row."""
        table = pd.DataFrame([{"fold": self.fold, "stage": self.stage, "epoch": step, **values}])
        if self.path.exists():
            table = pd.concat([pd.read_csv(self.path, converters={"fold": str}), table])
        write_table(table.drop_duplicates(["fold", "stage", "epoch"], keep="last"), self.path)
        if self.tracker is not None:
            self.tracker.log({f"{self.stage}/{name}": value for name, value in values.items()}, step)
