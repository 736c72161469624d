"""From probabilities to calls: a class, or the reason why no class is given."""

import logging
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from moa_lightning.errors import UserError, listing
from moa_lightning.evaluation.activity import FEWEST_CONTROLS, activity, q_values
from moa_lightning.evaluation.atlas import Atlas
from moa_lightning.evaluation.profiles import about_controls, treatment_codes
from moa_lightning.evaluation.voting import group_means
from moa_lightning.features.reference import control_medians
from moa_lightning.screen.screen import Screen

log = logging.getLogger(__name__)

# A row gets the first of these that applies to it, and otherwise a class.
REASONS = TOXIC, TOO_FEW, INACTIVE, UNKNOWN = ("toxic", "too_few_cells", "inactive", "unknown")
COLUMNS = ["call", "q", "distance", "relative_count", "similarity"]
CHANCE = 1e-3  # where wells hold a handful of cells, a low count must also be beyond Poisson's luck


@dataclass(frozen=True)
class CallRules:
    fdr: float = 0.05
    toxic_below: float = 0.3  # of the cell count of the plate's controls
    min_cells: int = 5
    min_similarity: float | None = None  # None: as calibrated on the training compounds

    def __post_init__(self) -> None:
        for key, (low, high) in {
            "fdr": (0, 1),
            "toxic_below": (0, 1),
            "min_cells": (0, 10**6),
            "min_similarity": (-1, 1),
        }.items():
            value = getattr(self, key)
            automatic = key == "min_similarity" and value is None
            if not automatic and not (type(value) in (int, float) and low <= value <= high):
                raise UserError(f"{key}={value} should be a number from {low} to {high:,}.")


def judge(
    wells: Screen, profiles: np.ndarray, atlas: Atlas, rules: CallRules
) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray]:
    """COLUMNS for each well and each treatment, and the treatments' profiles as the atlas sees them.

    `call` is missing where the answer is a class. A well with no cells has a profile of NaN.
    """
    seen, codes = ~np.isnan(profiles[:, 0]), treatment_codes(wells)
    counts = wells.metadata["n_cells"]
    usual = _usual_counts(wells)
    relative = counts / usual
    of_wells = _count_reasons(counts, usual, relative, rules)
    by_treatment = pd.DataFrame({"counts": counts, "usual": usual}).groupby(codes).sum(min_count=1)
    of_treatments = _count_reasons(
        by_treatment["counts"], by_treatment["usual"], relative.groupby(codes).median(), rules
    )

    placed = np.zeros_like(profiles)
    placed[seen] = atlas.centred(wells.take(seen), profiles[seen])
    # A well that is nearly empty would only add noise to its sound replicates.
    sound = seen & (of_wells["call"].isna().to_numpy() | wells.is_control)
    telling = sound | (seen & (np.bincount(codes, sound) == 0)[codes])
    of_wells = _judged(wells, placed, np.arange(len(wells)), seen, atlas, rules, of_wells)[0]
    of_treatments, means = _judged(wells, placed, codes, telling, atlas, rules, of_treatments)
    if len(untested := wells.metadata["cell_line"][seen & of_wells["q"].isna()].unique()):
        log.warning(
            f"Nothing can be called inactive in cell line {listing(untested)}, which has fewer than "
            f"{FEWEST_CONTROLS} negative control wells. Name the controls with data.control=."
        )
    return of_wells, of_treatments, means


def with_classes(table: pd.DataFrame, classes: list[str], control_classes: list[str]) -> pd.DataFrame:
    """Fill in `call` from `predicted`. What is known to differ from the controls is not of their class."""
    call = table["predicted"].astype("string")
    others = [name for name in classes if name not in control_classes]
    mistaken = (call.isin(control_classes) & table["q"].notna()).to_numpy()
    if others and mistaken.any():
        best = table.loc[mistaken, [f"p_{name}" for name in others]].to_numpy().argmax(axis=1)
        call[mistaken] = np.array(others, dtype=object)[best]
    return table.assign(call=table["call"].astype("string").fillna(call))


def _usual_counts(wells: Screen) -> pd.Series:
    """The cell count that each well would have as a control; NaN in a line with none."""
    usual = pd.Series(np.nan, wells.metadata.index)
    lines = wells.metadata["cell_line"]
    rows = lines.isin(lines[wells.is_control].unique()).to_numpy()
    if rows.any():
        some = wells.take(rows)
        fields = some.metadata.get("n_fields", pd.Series(1, some.metadata.index)).fillna(1)
        each = (some.metadata["n_cells"] / fields).to_numpy(float)[:, None]
        usual[rows] = control_medians(each, some.metadata, some.is_control)[:, 0] * fields.to_numpy(float)
    return usual.where(usual > 0)


def _count_reasons(
    counts: pd.Series, usual: pd.Series, relative: pd.Series, rules: CallRules
) -> pd.DataFrame:
    toxic = (relative < rules.toxic_below) & (stats.poisson.cdf(counts, usual) < CHANCE)
    call = pd.Series(pd.NA, counts.index, "string").mask(counts < max(rules.min_cells, 1), TOO_FEW)
    return pd.DataFrame({"call": call.mask(toxic, TOXIC), "relative_count": relative})


def _judged(
    wells: Screen,
    profiles: np.ndarray,
    codes: np.ndarray,
    used: np.ndarray,
    atlas: Atlas,
    rules: CallRules,
    counted: pd.DataFrame,
) -> tuple[pd.DataFrame, np.ndarray]:
    """`counted`, a row for each group of wells, with what the profiles of its `used` wells add."""
    groups, codes = np.unique(codes[used], return_inverse=True)
    wells, profiles = wells.take(used), profiles[used]
    centred = profiles if atlas.has_controls else about_controls(wells, profiles)
    found = activity(wells, centred, codes)
    if (along := atlas.along_phenotypes(centred)) is not None:
        towards = activity(wells, about_controls(wells, along), codes)
        found["p"] = (2 * np.minimum(found["p"], towards["p"])).clip(upper=1)
    treated = np.bincount(codes, wells.is_control) == 0  # many controls must not make it harder to be active
    found["q"] = q_values(found["p"].where(treated)).fillna(q_values(found["p"]))

    means = np.full((len(counted), profiles.shape[1]), np.nan, np.float32)
    means[groups] = group_means(profiles, codes)
    found["similarity"] = atlas.similarity(means[groups]) if len(atlas.treatments) else np.nan
    lines = wells.metadata["cell_line"].iloc[np.unique(codes, return_index=True)[1]]
    needed = atlas.needed_similarity(lines, np.bincount(codes))
    found["unlike"] = found["similarity"] < (needed if rules.min_similarity is None else rules.min_similarity)

    table = counted.join(found.set_axis(groups))
    reason = pd.Series(pd.NA, table.index, "string").mask(table["unlike"].eq(True), UNKNOWN)
    reason = reason.mask(table["q"] > rules.fdr, INACTIVE).mask(table["unlike"].isna(), TOO_FEW)
    table["call"] = table["call"].fillna(reason)
    return table[COLUMNS], means
