"""A screen: a table of metadata with crops, features or both."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pandas as pd

from moa_lightning.screen.crops import Crops, Geometry
from moa_lightning.screen.design import WELL, Design

Level = Literal["cell", "image", "well"]


@dataclass(frozen=True)
class Screen:
    """Row i of `metadata`, of `features` and of `crops` is the same cell, image or well.

    `metadata` has a RangeIndex and always these columns: `cell_line`, `batch`, `plate`, `well` and `site`
    (text, never missing), `concentration` (float), and the design's label and perturbation (text). The last
    three may have missing values. Text columns may be categorical. Rows that stand for several cells have
    their number in `n_cells`, where it is known.
    """

    metadata: pd.DataFrame
    level: Level
    design: Design = field(default_factory=Design)
    features: pd.DataFrame | None = None  # float32, NaN where missing
    crops: Crops | None = None
    fields: pd.DataFrame | None = None  # a store's imaged fields with `n_cells`, empty ones included
    name: str = "the screen"  # for messages
    simulated: bool = False

    def __len__(self) -> int:
        return len(self.metadata)

    @property
    def geometry(self) -> Geometry | None:
        return None if self.crops is None else self.crops.geometry

    @property
    def is_control(self) -> np.ndarray:
        return self.is_one_of(self.design.control)

    @property
    def labels(self) -> pd.Series:
        """The class of each row; missing where it has none, as controls do unless they are a class."""
        labels = self.metadata[self.design.label].astype("string")
        if self.design.control_as_class:
            unnamed = self.is_control & labels.isna()
            return labels.mask(unnamed, self.design.control[0]) if unnamed.any() else labels
        return labels.mask(self.is_control)

    def is_one_of(self, perturbations: tuple[str, ...]) -> np.ndarray:
        column = self.metadata[self.design.perturbation]
        wanted = {name.strip().casefold() for name in perturbations}
        return column.isin(
            [name for name in column.dropna().unique() if name.casefold() in wanted]
        ).to_numpy()

    def take(self, rows: np.ndarray) -> "Screen":
        """The rows given by a mask or by position."""
        return replace(
            self,
            metadata=self.metadata.iloc[rows].reset_index(drop=True),
            features=None if self.features is None else self.features.iloc[rows].reset_index(drop=True),
            crops=None if self.crops is None else self.crops.take(rows),
        )


def group_codes(table: pd.DataFrame, columns: list[str]) -> np.ndarray:
    """For each row, the number of its group in order of first appearance. A missing value is a value."""
    codes = np.zeros(len(table), np.int64)
    size = 1
    for name in columns:
        column = table[name]
        own = column.cat.codes.to_numpy() if column.dtype == "category" else pd.factorize(column)[0]
        if len(own) and (span := int(own.max()) - int(own.min()) + 1) > 1:
            if size * span >= 2**62:
                codes, size = pd.factorize(codes)[0], len(codes)
            codes, size = codes * span + own, size * span
    return pd.factorize(codes, size_hint=min(size, 2**12))[0]


def first_rows(codes: np.ndarray) -> np.ndarray:
    """Where each of `group_codes`' groups first appears."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))


def rows_by_code(codes: np.ndarray) -> dict[int, np.ndarray]:
    """For each number, its rows in ascending order."""
    order = np.argsort(codes, kind="stable")
    parts = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
    return {int(codes[rows[0]]): rows for rows in parts if len(rows)}


def with_line_controls(screen: Screen, rows: np.ndarray) -> np.ndarray:
    """A mask of these rows, and of all negative controls of their cell lines."""
    lines = screen.metadata["cell_line"]
    return rows | (screen.is_control & lines.isin(lines[rows].unique()).to_numpy())


def sample_rows(screen: Screen, among: np.ndarray, most: int) -> np.ndarray:
    """Positions of up to `most` evenly spaced rows of each well, whichever other wells there are."""
    rows = np.flatnonzero(among)
    wells = pd.Series(rows).groupby(group_codes(screen.metadata[WELL].iloc[rows], WELL))
    return rows[wells.cumcount() * most % wells.transform("size") < most]
