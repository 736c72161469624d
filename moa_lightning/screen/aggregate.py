"""Medians of cells or images, for each image or well."""

from dataclasses import replace
from typing import get_args

import numpy as np
import pandas as pd

from moa_lightning.errors import not_among
from moa_lightning.screen.design import IMAGE, WELL
from moa_lightning.screen.frames import as_slice
from moa_lightning.screen.roles import is_place
from moa_lightning.screen.screen import Level, Screen, first_rows, group_codes, rows_by_code

LEVELS = get_args(Level)


def aggregate(screen: Screen, level: Level) -> Screen:
    """One row for each image or well, in order of first appearance. Missing values are passed over.

    Metadata that differs within a group is left out; a label that does is missing, and marked in
    `mixed_labels`. A screen that is already as coarse comes back as it is.
    """
    if level not in LEVELS:
        raise not_among("level", level, "a level", LEVELS)
    if LEVELS.index(level) <= LEVELS.index(screen.level):
        return screen
    codes = group_codes(screen.metadata, IMAGE if level == "image" else WELL)
    features = None
    if screen.features is not None:
        medians = group_medians(screen.features.to_numpy(np.float32).T, codes)
        features = pd.DataFrame(medians, columns=screen.features.columns, copy=False)
    return replace(screen, metadata=_shared(screen, codes), level=level, features=features, crops=None)


def group_medians(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Groups × features, from features × rows and each row's group, numbered from 0 without gaps."""
    if len(codes) and codes.max() == len(codes) - 1:
        return values.T[np.argsort(codes)]
    groups = rows_by_code(codes)
    medians = np.empty((len(groups), len(values)), np.float32)
    each = np.arange(len(values))
    for group, rows in groups.items():
        block = np.array(values[:, as_slice(rows)], order="C")
        block.sort()  # with SIMD, sorting beats selecting; NaN goes last
        present = np.full(len(values), len(rows))
        gaps = np.isnan(block[:, -1])
        present[gaps] -= np.isnan(block[gaps]).sum(axis=1)
        medians[group] = block[each, (present - 1) // 2] / 2 + block[each, present // 2] / 2
    return medians


def constant_within(column: pd.Series, codes: np.ndarray, first: np.ndarray) -> np.ndarray:
    """For each group, whether all its rows have the value of its first."""
    values = column.cat.codes.to_numpy() if column.dtype == "category" else pd.factorize(column)[0]
    return np.bincount(codes[values != values[first][codes]], minlength=len(first)) == 0


def _shared(screen: Screen, codes: np.ndarray) -> pd.DataFrame:
    table, design = screen.metadata, screen.design
    first = first_rows(codes)
    required = {"batch", "concentration", design.label, design.perturbation, design.reagent}
    kept = {}
    for name, column in table.items():
        if name in ("n_cells", "bad_image") or (name not in required and is_place(str(name))):
            continue
        # A well goes by its first site.
        mixed = np.array(False) if name in ("batch", *IMAGE) else ~constant_within(column, codes, first)
        if not mixed.any():
            kept[name] = column.iloc[first].reset_index(drop=True)
        elif name in required:
            kept[name] = column.iloc[first].reset_index(drop=True).mask(mixed)
            if name == design.label:
                kept["mixed_labels"] = pd.Series(mixed)
    if "n_cells" in table:
        kept["n_cells"] = table["n_cells"].groupby(codes).sum(min_count=1)
    elif screen.level == "cell":
        kept["n_cells"] = pd.Series(np.bincount(codes))
    if "bad_image" in table:
        kept["bad_image"] = table["bad_image"].groupby(codes).all()
    return pd.DataFrame(kept)
