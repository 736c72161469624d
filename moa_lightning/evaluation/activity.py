"""Whether a well or a treatment differs from the negative controls."""

import numpy as np
import pandas as pd
from scipy import stats

from moa_lightning.evaluation.profiles import about_controls, treatment_codes, well_profiles
from moa_lightning.evaluation.voting import group_means
from moa_lightning.features.reference import MIN_CONTROL_WELLS, rows_by_group
from moa_lightning.screen.design import PLATE, WELL
from moa_lightning.screen.screen import Screen, first_rows, group_codes

FEWEST_CONTROLS = 5  # wells of a cell line; fewer say too little of how controls vary
CLEARLY_ACTIVE, LIKE_CONTROLS = 0.02, 0.1  # p-values of a higher dose, and of a dose that is left out
TOWARDS = 2  # standard errors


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
    """A mask of the rows whose dose, like every lower one, does nothing, while a higher dose clearly acts.

    To do nothing is to lie no further out than the controls, and no further towards the active doses.
    """
    wells, profiles = well_profiles(screen, embeddings)
    profiles, codes = about_controls(wells, profiles), treatment_codes(wells)
    first, means = first_rows(codes), group_means(profiles, codes)
    doses = wells.metadata[wells.design.treatment].iloc[first].reset_index(drop=True)
    doses = doses.join(activity(wells, profiles, codes))[~wells.is_control[first]].dropna()
    idle = []
    for line, of_line in doses.sort_values("concentration").groupby("cell_line", observed=True):
        controls = profiles[wells.is_control & (wells.metadata["cell_line"] == line).to_numpy()]
        for _, series in of_line.groupby(wells.design.perturbation, observed=True):
            acting = series.index[series["p"] < CLEARLY_ACTIVE]
            if len(acting):
                effect = means[acting].mean(axis=0)
                towards = means[series.index] @ effect / series["noise"]
                quiet = (series["p"] > LIKE_CONTROLS) & (towards < TOWARDS * np.std(controls @ effect))
                idle += list(series.index[quiet.cummin()])
    return np.isin(codes, idle)[group_codes(screen.metadata, WELL)]


def _line_activity(wells: Screen, profiles: np.ndarray, codes: np.ndarray) -> np.ndarray:
    is_control, counts = wells.is_control, wells.metadata["n_cells"]
    # A well with fewer cells than the controls is noisier, at worst in inverse proportion.
    variance = (counts[is_control].median() / counts.clip(lower=1)).clip(lower=1).fillna(1).to_numpy(float)
    of_wells = _squares(profiles) / variance
    null = np.sort(of_wells[is_control])
    sizes, shared = np.bincount(codes), _shared_errors(wells, profiles, codes)
    chance = (np.bincount(codes, variance) + shared) / sizes**2
    squares = _squares(group_means(profiles, codes))

    # Two ways to be active: weakly but always in one direction, or far out in well after well.
    by_mean = _tail(squares / chance, null, False)
    each = _tail(of_wells, null, is_control)
    scores = stats.norm.isf(each.clip(1e-300, 1 - 0.5 / len(null)))
    by_wells = stats.norm.sf(np.bincount(codes, scores) / np.sqrt(sizes + shared))
    p = np.where(sizes == 1, by_wells, np.minimum(2 * np.minimum(by_mean, by_wells), 1))
    return np.column_stack([np.sqrt(squares / np.median(null)), np.sqrt(chance), p])


def _tail(values: np.ndarray, null: np.ndarray, in_null: np.ndarray | bool) -> np.ndarray:
    """How often a control exceeds each squared distance. One that is `in_null` (sorted) is left out.

    Among the controls it is counted. From the largest few on it follows a power law in the distance, with the
    exponent integrated out: plates have far more odd wells than a normal tail allows.
    """
    # Without the shift, the wide scatter of few dimensions would pass for a heavy tail.
    shift = 1.5 * stats.iqr(null)
    values, null = np.log(values + shift), np.log(null + shift)
    n_top = round(1.5 * len(null) ** 0.5)
    start, n = null[-n_top - 1], len(null) - in_null
    excess = np.maximum(values - start, 0)
    top, total = n_top - in_null, (null[-n_top:] - start).sum() - excess * in_null
    fitted = (top + 1) / (n + 1) * (1 + excess / np.maximum(total, 1e-6)) ** -np.float64(top)
    counted = (len(null) - np.searchsorted(null, values - 1e-9) - in_null + 1) / (n + 1)
    return np.where(excess > 1e-9, fitted, counted)


def _shared_errors(wells: Screen, profiles: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Each group's sum of the correlations between its wells, were they inactive.

    Wells of one plate share its errors, and so do wells at one position: they count for less than others.
    """
    is_control = wells.is_control
    total = np.zeros(codes.max() + 1)
    for columns in (PLATE, ["well"]):
        place = group_codes(wells.metadata, columns)
        correlation = _correlation_within(profiles[is_control], place[is_control])
        if columns is PLATE:  # the error of the controls' centre, which the controls themselves cannot show
            n_controls = np.maximum(np.bincount(place, is_control), MIN_CONTROL_WELLS)
            correlation = np.maximum(correlation, 1 / (1 + n_controls))[place]
        together = pd.Series(codes).groupby([codes, place]).transform("size").to_numpy()
        total += np.bincount(codes, correlation * (together - 1))
    return total


def _correlation_within(controls: np.ndarray, place: np.ndarray) -> float:
    """The mean cosine between two controls of one place, or 0."""
    directions = controls / np.sqrt(_squares(controls))[:, None]
    place = np.unique(place, return_inverse=True)[1]
    sizes = np.bincount(place)
    products = ((group_means(directions, place) * sizes[:, None]) ** 2).sum() - len(controls)
    return max(0.0, products / max(sizes @ (sizes - 1), 1))


def _squares(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", vectors, vectors) + 1e-30
