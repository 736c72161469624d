"""Whether a well or a treatment differs from the negative controls."""

import numpy as np
import pandas as pd
from scipy import stats

from moa_lightning.evaluation.profiles import about_controls, treatment_codes, well_profiles
from moa_lightning.evaluation.voting import group_means
from moa_lightning.features.reference import MIN_CONTROL_WELLS, rows_by_group
from moa_lightning.screen.design import PLATE, WELL
from moa_lightning.screen.screen import Screen, group_codes

FEWEST_CONTROLS = 5  # wells of a cell line; fewer say too little of how controls vary
TAIL = 10  # at most this many degrees of freedom: odd wells are commoner than a normal tail has it
CLEARLY_ACTIVE, LIKE_CONTROLS = 0.01, 0.1  # p-values of a higher dose, and of a dose that is left out


def activity(wells: Screen, profiles: np.ndarray, codes: np.ndarray) -> pd.DataFrame:
    """For each group of wells in one cell line, how far its mean profile lies from the controls.

    `distance` is in units of a typical control well's; `noise` is the distance that chance would give this
    group; `p` is from a tail fitted to the controls. All are NaN in a line with too few controls.
    """
    n_groups = int(codes.max()) + 1
    found = pd.DataFrame(np.nan, range(n_groups), ["distance", "noise", "p"])
    is_control = wells.is_control
    for rows in rows_by_group(group_codes(wells.metadata, ["cell_line"])):
        if is_control[rows].sum() >= FEWEST_CONTROLS:
            groups, own = np.unique(codes[rows], return_inverse=True)
            found.iloc[groups] = _line_activity(wells.take(rows), profiles[rows].astype(float), own)
    return found


def q_values(p: pd.Series) -> pd.Series:
    """Benjamini and Hochberg's, among the values that are there."""
    known = p.dropna()
    return pd.Series(stats.false_discovery_control(known) if len(known) else [], known.index, float).reindex(
        p.index
    )


def inactive_doses(screen: Screen, embeddings: np.ndarray) -> np.ndarray:
    """A mask of the rows whose dose, like every lower one, does nothing, while a higher dose clearly acts."""
    wells, profiles = well_profiles(screen, embeddings)
    codes = treatment_codes(wells)
    first = np.unique(codes, return_index=True)[1]
    doses = wells.metadata[wells.design.treatment].iloc[first].reset_index(drop=True)
    doses["p"] = activity(wells, about_controls(wells, profiles), codes)["p"]
    doses = doses[~wells.is_control[first]].dropna().sort_values("concentration")
    series = doses.groupby(["cell_line", wells.design.perturbation], observed=True)["p"]
    idle = doses.index[(series.cummin() > LIKE_CONTROLS) & (series.transform("min") < CLEARLY_ACTIVE)]
    return np.isin(codes, idle)[group_codes(screen.metadata, WELL)]


def _line_activity(wells: Screen, profiles: np.ndarray, codes: np.ndarray) -> np.ndarray:
    is_control, counts = wells.is_control, wells.metadata["n_cells"]
    # A well with fewer cells than the controls is noisier, at worst in inverse proportion.
    variance = (counts[is_control].median() / counts.clip(lower=1)).clip(lower=1).fillna(1).to_numpy(float)
    null = _log_squares(profiles[is_control]) - np.log(variance[is_control])
    chance = _variance_of_means(wells, profiles, codes, variance)
    squares = _log_squares(group_means(profiles, codes))

    # One spoiled control well must not hide every effect.
    middle, reach = np.median(null), 4 * stats.median_abs_deviation(null, scale="normal")
    null = null.clip(middle - reach, middle + reach)
    # A control well that is scored alone is left out of the fit.
    alone = np.bincount(codes)[codes[is_control]] == 1
    n, total, total_squares = (
        (terms.sum() - np.bincount(codes[is_control], terms * alone, len(squares)))
        for terms in (np.ones(len(null)), null - middle, (null - middle) ** 2)
    )
    deviation = np.sqrt(np.maximum(total_squares - total**2 / n, 1e-12) / (n - 1) * (1 + 1 / n))
    excess = (squares - np.log(chance) - middle - total / n) / deviation
    p = stats.t.sf(excess, np.minimum(n - 1, TAIL))
    return np.column_stack([np.exp((squares - middle) / 2), np.sqrt(chance), p])


def _variance_of_means(
    wells: Screen, profiles: np.ndarray, codes: np.ndarray, variance: np.ndarray
) -> np.ndarray:
    """Of each group's mean, as a share of one control well's.

    Wells of one plate share its errors, and so do wells at one position: they count for less than others.
    """
    is_control = wells.is_control
    controls, total = profiles[is_control], np.bincount(codes, variance)
    for columns in (PLATE, ["well"]):
        place = group_codes(wells.metadata, columns)
        correlation = _correlation_within(controls, place[is_control])
        if columns is PLATE:  # the error of the controls' median, which the controls themselves cannot show
            n_controls = np.maximum(np.bincount(place, is_control), MIN_CONTROL_WELLS)
            correlation = np.maximum(correlation, 1 / (1 + n_controls * 2 / np.pi))[place]
        together = pd.Series(codes).groupby([codes, place]).transform("size").to_numpy()
        total += np.bincount(codes, correlation * (together - 1))
    return total / np.bincount(codes) ** 2


def _correlation_within(controls: np.ndarray, place: np.ndarray) -> float:
    """The mean cosine between two controls of one place, or 0."""
    directions = controls / np.exp(_log_squares(controls) / 2)[:, None]
    place = np.unique(place, return_inverse=True)[1]
    sizes = np.bincount(place)
    products = ((group_means(directions, place) * sizes[:, None]) ** 2).sum() - len(controls)
    return max(0.0, products / max(sizes @ (sizes - 1), 1))


def _log_squares(vectors: np.ndarray) -> np.ndarray:
    return np.log(np.einsum("ij,ij->i", vectors, vectors) + 1e-30)
