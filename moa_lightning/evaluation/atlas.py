"""The treatments that a model was trained on: what a new treatment may be like, and how like it must be."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from moa_lightning.errors import UserError
from moa_lightning.evaluation.activity import activity
from moa_lightning.evaluation.neighbours import similarities
from moa_lightning.evaluation.profiles import (
    about_controls,
    treatment_codes,
    treatment_table,
    unit,
    well_profiles,
)
from moa_lightning.evaluation.voting import group_means
from moa_lightning.files import write_table
from moa_lightning.models.interface import Prediction
from moa_lightning.screen.screen import Screen, group_codes

FILE = "atlas.parquet"
FORMAT_VERSION = 1
COLUMNS = ["cell_line", "perturbation", "concentration", "label"]


@dataclass(frozen=True)
class Atlas:
    treatments: pd.DataFrame
    directions: np.ndarray

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            table = pd.read_parquet(folder / FILE)
        except (OSError, pa.ArrowException) as error:
            raise UserError(f"{folder / FILE} is missing or damaged.") from error
        return cls(table[COLUMNS], np.stack(table["direction"]))


def write_atlas(
    folder: Path, screen: Screen, prediction: Prediction, part: np.ndarray, classes: list[str]
) -> None:
    """From training-side rows and their controls."""
    used = (np.isin(part, ["train", "val", "tune"]) & screen.labels.isin(classes)) | screen.is_control
    wells, profiles = well_profiles(screen.take(used.to_numpy()), prediction.embeddings[used])
    codes = treatment_codes(wells)
    table = treatment_table(wells, codes)
    table["perturbation"] = table[wells.design.perturbation]
    table["direction"] = list(unit(group_means(about_controls(wells, profiles), codes)).astype(np.float32))
    write_table(table[[*COLUMNS, "direction"]].dropna(subset="label"), folder / FILE)
