"""From a cell line's raw well features to robust z-scores."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from moa_lightning.discovery.null import in_body
from moa_lightning.discovery.position import position_effects
from moa_lightning.errors import UserError
from moa_lightning.features.normalise import LEAST_SPREAD, column_medians, finite, spread
from moa_lightning.features.reference import control_medians
from moa_lightning.features.select import DropCorrelated, DropUninformative
from moa_lightning.screen.screen import Screen

CORRELATED = 0.99
SOFT_LIMIT = 4.0  # z-scores beyond this grow as their logarithm, so that one wild feature makes no hit
POWERS = np.linspace(0, 2, 9)  # Yeo-Johnson: 0 is a logarithm, 1 nothing, 2 the logarithm's mirror image


@dataclass(frozen=True)
class Scores:
    z: np.ndarray  # wells × features; NaN where missing
    baseline: np.ndarray  # the raw values that each well would have, untreated
    scale: np.ndarray  # wells × features: one z in raw units
    inactive: np.ndarray  # the reference wells, less those that are plainly hits
    powers: np.ndarray
    position: dict[str, np.ndarray]  # each well's root mean square correction, in z, by kind of place


def feature_fates(features: pd.DataFrame) -> pd.Series:
    """For each feature, `kept` or why it is not."""
    values = finite(features.to_numpy())
    fates = pd.Series("kept", features.columns)
    useful = DropUninformative(missing=0.95).fit(values).get_support()
    if not useful.any():
        raise UserError("No feature varies from well to well. Check data.path=.")
    fates[~useful] = "constant or missing"
    some = values[:: max(1, len(values) // 10_000), useful]
    fates[features.columns[useful][~DropCorrelated(CORRELATED).fit(some).get_support()]] = "correlated"
    return fates


def z_scores(wells: Screen, reference: np.ndarray, *, with_hits: bool, correct_position: bool) -> Scores:
    """Relative to the plate's reference wells. `with_hits` says that some of those may be active."""
    assert wells.features is not None
    values = finite(wells.features.to_numpy())
    # Division suits sizes and intensities. A median near zero, or a signed feature, would blow it up.
    middle = column_medians(values[reference])
    divide = ~(values < 0).any(0) & (middle > 2 * spread(values[reference] - middle))
    inactive = reference
    for _ in range(3 if with_hits else 1):
        centre = control_medians(values, wells.metadata, inactive)
        centre = np.where(np.isnan(centre), middle, centre)
        unit = np.where(divide, np.maximum(centre, middle / 100), 1)
        z = (values - centre) / unit
        width = _width(z, inactive)
        z /= width
        if with_hits:
            inactive = reference.copy()
            inactive[reference] = in_body(mean_square(z[reference]))
    effects = position_effects(z, wells, reference) if correct_position else {}
    shift = sum(effects.values(), np.zeros_like(z)) * width * unit
    if effects:
        level = control_medians(values - shift, wells.metadata, inactive)
        centre = np.where(np.isnan(level), centre, level)
        z = (values - shift - centre) / unit / width
    left = _width(z, inactive)
    z /= left
    powers = _powers(z[inactive])
    z = _yeo_johnson(z, powers)
    z = soften(z / _width(z, inactive))
    position = {name: np.sqrt(((effect / left) ** 2).mean(1)) for name, effect in effects.items()}
    return Scores(z, centre + shift, unit * width * left, inactive, powers, position)


def soften(z: np.ndarray) -> np.ndarray:
    return SOFT_LIMIT * np.arcsinh(z / SOFT_LIMIT)


def mean_square(z: np.ndarray) -> np.ndarray:
    """A plain distance, for use before there are factors."""
    return (soften(np.nan_to_num(z)) ** 2).mean(1)


def _width(centred: np.ndarray, reference: np.ndarray) -> np.ndarray:
    overall = np.nan_to_num(spread(centred), nan=1.0)
    own = spread(centred[reference])
    # A count that is 0 in most wells has a tiny median deviation, and every 1 would be a hit.
    wide = np.nan_to_num(pd.DataFrame(np.abs(centred[reference])).quantile(0.9).to_numpy(np.float32)) / 2.5
    return np.maximum(np.where(np.isnan(own), overall, np.maximum(own, wide)), LEAST_SPREAD * overall)


def _powers(z: np.ndarray) -> np.ndarray:
    """For features skewed at p < 0.001, the power that sets their deciles evenly about the median."""
    powers = np.ones(z.shape[1], np.float32)
    if len(z) < 20:
        return powers
    z = np.nan_to_num(z)
    varied = np.flatnonzero(z.std(0) > 1e-3)
    skewed = varied[stats.skewtest(z[:, varied]).pvalue < 0.001]
    deciles = np.quantile(z[:, skewed], [0.1, 0.5, 0.9], axis=0)
    low, middle, high = _yeo_johnson(deciles[:, :, None], POWERS).astype(float)
    lopsided = np.abs(high + low - 2 * middle) / (high - low + 1e-9)
    powers[skewed] = POWERS[(lopsided + 0.01 * np.abs(POWERS - 1)).argmin(1)]
    return powers


def _yeo_johnson(z: np.ndarray, powers: np.ndarray) -> np.ndarray:
    """Only the long side is drawn in: stretching the short one would turn its outliers into hits."""
    power = np.clip(np.where(z > 0, powers, 2 - powers), 1e-3, 1).astype(np.float32)
    return np.sign(z) * np.expm1(power * np.log1p(np.abs(z))) / power
