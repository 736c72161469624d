"""A screen's cells, read once and kept on disk well by well, so that memory follows one plate."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import BinaryIO

import numpy as np
import pandas as pd

from moa_lightning.errors import UserError
from moa_lightning.screen.aggregate import aggregate
from moa_lightning.screen.design import WELL
from moa_lightning.screen.screen import Screen, group_codes


@dataclass(frozen=True)
class Cells:
    """In a table of wells or images, each well is its own only cell."""

    wells: Screen  # their medians
    level: str
    file: BinaryIO  # for each well: its cells' features (float32), then their labels' numbers (int32)
    index: np.ndarray  # wells × (byte offset, cells, features)
    labels: list[str]
    labelled: pd.DataFrame  # `well`, `label` (both by number) and `cells`

    @property
    def counts(self) -> np.ndarray:
        return self.index[:, 1]

    def features(self, well: int) -> np.ndarray:
        offset, count, width = self.index[well]
        values = self._read(offset, np.empty((count, width), np.float32))
        assert self.wells.features is not None
        lacking = self.wells.features.shape[1] - width  # columns that only later plates have
        return np.pad(values, [(0, 0), (0, lacking)], constant_values=np.nan) if lacking else values

    def label_numbers(self, well: int) -> np.ndarray:
        """Positions in `labels`; -1 for a cell with none."""
        offset, count, width = self.index[well]
        return self._read(offset + 4 * count * width, np.empty(count, np.int32))

    def _read(self, offset: int, into: np.ndarray) -> np.ndarray:
        self.file.seek(offset)
        self.file.readinto(into)  # type: ignore[attr-defined]
        return into


def spool(plates: Iterable[Screen], file: BinaryIO) -> Cells:
    """`file` is a temporary file. Each of `plates` holds whole wells; a store's cells are measured first."""
    tables, index, labelled, level = [], [], [], "well"
    names: dict[str, None] = {}
    labels: dict[str, int] = {}
    for plate in plates:
        plate = with_features(plate)
        wells = well_medians(plate)
        rows, level = (plate, "cell") if plate.level == "cell" else (wells, level)
        assert rows.features is not None
        names |= dict.fromkeys(rows.features.columns)
        values = rows.features.reindex(columns=list(names)).to_numpy(np.float32)
        well = _well_numbers(rows.metadata, wells.metadata)
        codes, found = pd.factorize(rows.metadata[rows.design.label])
        label = np.array([*(labels.setdefault(name, len(labels)) for name in found), -1], np.int32)[codes]
        pairs = pd.DataFrame({"well": well + len(index), "label": label})[label >= 0]
        labelled.append(pairs.value_counts(sort=False).reset_index(name="cells"))
        ends = np.cumsum(np.bincount(well, minlength=len(wells)))
        for own in np.split(np.argsort(well, kind="stable"), ends[:-1]):
            index.append((file.tell(), len(own), len(names)))
            file.write(values[own].tobytes() + label[own].tobytes())
        tables.append(wells)
        del plate, rows, values  # before the next plate is read
    file.flush()
    return Cells(joined(tables), level, file, np.array(index), list(labels), pd.concat(labelled))


def with_features(screen: Screen) -> Screen:
    if screen.features is not None:
        return screen
    from moa_lightning.prepare.measure import measured  # slow to import, and tables never need it

    return measured(screen)


def well_medians(screen: Screen) -> Screen:
    return screen if screen.level == "well" else aggregate(with_features(screen), "well")


def joined(plates: list[Screen]) -> Screen:
    if not plates:
        raise UserError("There are no rows to analyse. Check data.path= and data.exclude=.")
    metadata = pd.concat([plate.metadata for plate in plates], ignore_index=True)
    features = pd.concat([plate.features for plate in plates], ignore_index=True).astype(np.float32)
    return replace(plates[0], metadata=metadata, features=features, crops=None, fields=None)


def _well_numbers(rows: pd.DataFrame, wells: pd.DataFrame) -> np.ndarray:
    codes = group_codes(rows, WELL)
    own = rows[WELL].iloc[np.unique(codes, return_index=True)[1]].astype(str)
    return pd.MultiIndex.from_frame(wells[WELL].astype(str)).get_indexer(pd.MultiIndex.from_frame(own))[codes]
