"""A screen's cells, read once and kept on disk well by well, so that memory follows one plate."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import BinaryIO

import numpy as np
import pandas as pd

from moa_lightning.errors import UserError
from moa_lightning.screen.aggregate import aggregate
from moa_lightning.screen.design import WELL
from moa_lightning.screen.screen import Screen, first_rows, group_codes


@dataclass(frozen=True)
class Cells:
    """In a table of wells or images, each well is its own only cell."""

    wells: Screen  # their medians
    level: str
    file: BinaryIO  # for each well: its cells' features (float32), then their labels' numbers (int32)
    index: np.ndarray  # wells × (byte offset, cells)
    labels: list[str]
    labelled: pd.DataFrame  # `well`, `label` (both by number) and `cells`

    @property
    def counts(self) -> np.ndarray:
        return self.index[:, 1]

    @property
    def names(self) -> pd.Index:
        assert self.wells.features is not None
        return self.wells.features.columns

    def features(self, well: int) -> np.ndarray:
        offset, count = self.index[well]
        return self._read(offset, np.empty((count, len(self.names)), np.float32))

    def label_numbers(self, well: int) -> np.ndarray:
        """Positions in `labels`; -1 for a cell with none."""
        offset, count = self.index[well]
        return self._read(offset + 4 * count * len(self.names), np.empty(count, np.int32))

    def _read(self, offset: int, into: np.ndarray) -> np.ndarray:
        self.file.seek(offset)
        self.file.readinto(into)  # type: ignore[attr-defined]
        return into


def spool(plates: Iterable[Screen], file: BinaryIO) -> Cells:
    """`file` is a temporary file. Each of `plates` holds whole wells; a store's cells are measured first."""
    tables, labelled, level = [], [], "well"
    index: list[tuple[int, int]] = []
    labels: dict[str, int] = {}
    names: pd.Index | None = None
    for plate in plates:
        plate = with_features(plate)
        wells = well_medians(plate)
        rows, level = (plate, "cell") if plate.level == "cell" else (wells, level)
        assert rows.features is not None
        names = rows.features.columns if names is None else names
        values = rows.features.reindex(columns=names).to_numpy(np.float32)
        well = _well_numbers(rows.metadata, wells.metadata)
        codes, found = pd.factorize(rows.metadata[rows.design.label])
        label = np.array([*(labels.setdefault(name, len(labels)) for name in found), -1], np.int32)[codes]
        pairs = pd.DataFrame({"well": well + len(index), "label": label})[label >= 0]
        labelled.append(pairs.value_counts(sort=False).reset_index(name="cells"))
        ends = np.cumsum(np.bincount(well, minlength=len(wells)))
        for own in np.split(np.argsort(well, kind="stable"), ends[:-1]):
            index.append((file.tell(), len(own)))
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
    """With a row too for each well that was imaged and has no cells: it is the most toxic of all."""
    wells = aggregate(with_features(screen), "well")
    if screen.fields is None or wells.features is None:
        return wells
    fields = screen.fields.drop_duplicates(WELL)
    empty = fields[~_index(fields).isin(_index(wells.metadata))]
    metadata = wells.metadata
    if len(empty):
        added = empty.filter(metadata.columns).assign(n_cells=0)
        metadata = pd.concat([metadata, added], ignore_index=True)
    if screen.crops is not None:  # a store lists each field that it used; a table may omit the empty ones
        used = _index(screen.fields).value_counts()
        metadata = metadata.assign(fields_used=used.reindex(_index(metadata)).to_numpy())
    return replace(wells, metadata=metadata, features=wells.features.reindex(metadata.index))


def joined(plates: list[Screen]) -> Screen:
    if not plates:
        raise UserError("There are no rows to analyse. Check data.path= and data.exclude=.")
    metadata = pd.concat([plate.metadata for plate in plates], ignore_index=True)
    features = pd.concat([plate.features for plate in plates], ignore_index=True).astype(np.float32)
    if any(plate.features is None or plate.features.shape[1] != features.shape[1] for plate in plates):
        raise UserError("The plates have different features. Open them together, with one `iter_plates`.")
    return replace(plates[0], metadata=metadata, features=features, crops=None, fields=None)


def _well_numbers(rows: pd.DataFrame, wells: pd.DataFrame) -> np.ndarray:
    codes = group_codes(rows, WELL)
    return _index(wells).get_indexer(_index(rows.iloc[first_rows(codes)]))[codes]


def _index(table: pd.DataFrame) -> pd.MultiIndex:
    return pd.MultiIndex.from_frame(table[WELL].astype(str))
