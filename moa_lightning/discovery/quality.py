"""Each plate's quality."""

import numpy as np
import pandas as pd
from scipy.stats import median_abs_deviation

from moa_lightning.discovery.layout import is_library, is_treated, reagent_columns
from moa_lightning.discovery.members import sum_of_others
from moa_lightning.features.reference import rows_by_group
from moa_lightning.screen.design import PLATE
from moa_lightning.screen.screen import Screen, group_codes


def plate_quality(
    wells: Screen, space: np.ndarray, inactive: np.ndarray, position: dict[str, np.ndarray]
) -> pd.DataFrame:
    """For the living wells of one line. Z′ and SSMD are of the positive control that stands out most."""
    metadata, library = wells.metadata, is_library(wells)
    reagent = group_codes(metadata, reagent_columns(wells.design))
    n = np.bincount(reagent)[reagent]
    replicates = sum_of_others(space, reagent)
    negative = wells.is_control if wells.is_control.any() else inactive
    positive = (
        wells.is_one_of(wells.design.positive) if wells.design.positive else is_treated(wells) & ~library
    )
    names = metadata[wells.design.perturbation]
    best = None
    if positive.any():
        lengths = pd.Series(np.linalg.norm(space[positive], axis=1))
        best = lengths.groupby(names[positive].to_numpy()).median().idxmax()
        positive = positive & names.isin([best]).to_numpy()
    rows = []
    for own in rows_by_group(group_codes(metadata, PLATE)):
        paired = own[library[own] & (n[own] > 1)]
        row = metadata[PLATE].iloc[own[0]].to_dict() | {"positive": best}
        row |= _separation(space[own[positive[own]]], space[own[negative[own]]])
        row["replicate_correlation"] = (
            np.corrcoef(space[paired].ravel(), replicates[paired].ravel())[0, 1]
            if len(paired) > 2
            else np.nan
        )
        rows.append(
            row | {f"{name}_effect": np.sqrt((size[own] ** 2).mean()) for name, size in position.items()}
        )
    return pd.DataFrame(rows)


def _separation(positive: np.ndarray, negative: np.ndarray) -> dict[str, float]:
    """Robust Z′ and SSMD along the line between the two. Each well is left out of drawing that line."""
    if min(len(positive), len(negative)) < 3:
        return {"z_prime": np.nan, "ssmd": np.nan}
    centre, along = (positive.mean(0) + negative.mean(0)) / 2, []
    axis = positive.mean(0) - negative.mean(0)
    for sign, group in [(1, positive), (-1, negative)]:
        axes = axis - sign * (group - group.mean(0)) / (len(group) - 1)
        along.append(((group - centre) * axes).sum(1) / (np.linalg.norm(axes, axis=1) + 1e-12))
    gap = max(np.median(along[0]) - np.median(along[1]), 1e-9)
    widths = [median_abs_deviation(group, scale="normal") + 1e-9 for group in along]
    return {"z_prime": max(1 - 3 * sum(widths) / gap, -100), "ssmd": gap / np.hypot(*widths)}
