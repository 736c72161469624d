"""Cells relative to what their well would look like untreated, on its plate and in its place."""

import logging
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from moa_lightning.discovery.cells import Cells
from moa_lightning.discovery.explore import Exploration
from moa_lightning.discovery.preprocess import z_scores
from moa_lightning.discovery.settings import Settings
from moa_lightning.errors import UserError, listing
from moa_lightning.features.normalise import column_medians
from moa_lightning.screen.design import WELL

log = logging.getLogger(__name__)

FARTHEST = 1e6


@dataclass(frozen=True)
class RelativeCells:
    """Wells are numbered as in the exploration."""

    cells: Cells
    position: np.ndarray  # of each well in `cells`; -1 where it has none
    usable: np.ndarray  # the wells that have cells and are not toxic
    baseline: np.ndarray  # wells × features
    scale: np.ndarray
    offsets: np.ndarray  # wells × features: where controls that do not represent the samples lie
    drop_incomplete: np.ndarray  # for each feature, whether a cell that lacks it is left out

    @property
    def level(self) -> str:
        return self.cells.level

    @property
    def names(self) -> pd.Index:
        return self.cells.names

    def values(self, well: int) -> np.ndarray:
        values = self.cells.features(self.position[well])
        values[np.isinf(values)] = np.nan
        with np.errstate(over="ignore"):
            values -= self.baseline[well]
            values /= self.scale[well]
        return np.clip(values, -FARTHEST, FARTHEST, out=values)

    def complete(self, values: np.ndarray) -> np.ndarray:
        if not self.drop_incomplete.any():
            return values
        whole = ~np.isnan(values[:, self.drop_incomplete]).any(1)
        return values[whole] if whole.any() else values


def relative_cells(cells: Cells, exploration: Exploration, settings: Settings | None = None) -> RelativeCells:
    """The baseline comes from the cells' own medians, since a table of wells may hold other features."""
    settings, wells, medians = settings or Settings(), exploration.screen, cells.wells.features
    assert medians is not None
    position = _positions(wells.metadata, cells.wells.metadata)
    present = (position >= 0) & (cells.counts[position] > 0)
    usable = present & exploration.wells["p"].notna().to_numpy()
    aligned = replace(wells, features=medians.iloc[position].reset_index(drop=True))
    baseline = np.zeros((len(wells), medians.shape[1]), np.float32)
    scale, offsets = np.ones_like(baseline), np.zeros_like(baseline)
    for name, choice in exploration.references.items():
        rows = np.flatnonzero(usable & (wells.metadata["cell_line"] == name).to_numpy())
        line = aligned.take(rows)
        reference = choice.wells(line)
        if reference.sum() < 4:
            if len(rows):
                log.warning(f"The cells of {name} are not scored: too few are from its reference wells.")
            usable[rows] = False
            continue
        scores = z_scores(
            line, reference, with_hits=choice.with_hits, correct_position=settings.correct_position
        )
        baseline[rows], scale[rows] = scores.baseline, scores.scale
        if choice.name == "bulk" and line.is_control.any():
            # Else the classifier would learn what sets the controls' place apart from the library's.
            own = rows[line.is_control]
            apart = (medians.to_numpy()[position[own]] - baseline[own]) / scale[own]
            offsets[own] = np.nan_to_num(column_medians(apart), posinf=0, neginf=0)
    if not usable.any():
        raise UserError("cells= holds too few of the reference wells to normalise it. Give whole plates.")
    drop = exploration.drop_incomplete & (medians.isna().mean() < 0.95).to_numpy()
    return RelativeCells(cells, position, usable, baseline, scale, offsets, drop)


def _positions(wells: pd.DataFrame, of_cells: pd.DataFrame) -> np.ndarray:
    # A table of cells often names no cell line. Its plates then tell.
    keys = WELL if of_cells["cell_line"].isin(wells["cell_line"]).any() else ["plate", "well"]
    ours, theirs = (pd.MultiIndex.from_frame(table[keys].astype(str)) for table in (wells, of_cells))
    if not (ours.is_unique and theirs.is_unique):
        raise UserError(
            "Plate names recur in several cell lines, and cells= names other lines or none. Add them."
        )
    position, strays = theirs.get_indexer(ours), (~theirs.isin(ours)).sum()
    if strays == len(theirs):
        raise UserError(
            f"No well of cells= is in data.path=. The cells' plates are "
            f"{listing(of_cells['plate'].unique(), 4)}, and the wells' are "
            f"{listing(wells['plate'].unique(), 4)}. Give both the same plate names."
        )
    if strays or (position < 0).any():
        log.warning(
            f"{strays:,} wells of cells= are not in data.path=, and {(position < 0).sum():,} wells have no "
            "cells. Neither are classified."
        )
    return position
