"""Features relative to the negative controls.

These steps need to know each row's plate and well, so they take the screen beside the values.
"""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin

from moa_lightning.features.reference import control_medians, rows_by_group
from moa_lightning.screen.design import WELL
from moa_lightning.screen.screen import Screen, group_codes

MAD_TO_SD = 1.4826
# No feature is scaled by less than this share of its spread over all training rows.
LEAST_SPREAD = 0.01


class ScreenTransformer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):
    """`fit(values, screen=screen)` and `transform(values, screen)`; row i of both is the same."""

    def _begin(self, values: np.ndarray, screen: Screen) -> None:
        self.n_features_in_ = values.shape[1]
        self.uses_controls_ = bool(screen.design.control)

    def fit_transform(self, values: np.ndarray, y: Any = None, *, screen: Screen) -> np.ndarray:
        return self.fit(values, y, screen=screen).transform(values, screen)


class ControlRatio(ScreenTransformer):
    """Divides by the plate's control median. Where that is zero, or a value is missing, the ratio is NaN."""

    def fit(self, values: np.ndarray, y: Any = None, *, screen: Screen) -> Self:
        self._begin(values, screen)
        return self

    def transform(self, values: np.ndarray, screen: Screen) -> np.ndarray:
        if not self.uses_controls_:
            return values
        with np.errstate(all="ignore"):
            return finite(values / control_medians(values, screen.metadata, screen.is_control))


class ControlZScore(ScreenTransformer):
    """Subtracts the plate's control median, and divides by the spread of the cell line's controls.

    A line with few control wells leans on the spread seen in training, which counts as `prior_wells` wells.
    With no controls in the design, the median and spread are those of the training rows.
    A missing value becomes 0: like the controls. `squash` takes asinh, so that no feature swamps the rest.
    """

    def __init__(self, squash: bool = True, prior_wells: float = 4) -> None:
        self.squash = squash
        self.prior_wells = prior_wells

    def fit(self, values: np.ndarray, y: Any = None, *, screen: Screen) -> Self:
        self._begin(values, screen)
        self.median_ = column_medians(values)
        centred = self._centred(values, screen)
        overall = np.nan_to_num(spread(centred), nan=1.0)
        of_controls = spread(centred[screen.is_control]) if self.uses_controls_ else overall
        self.least_ = LEAST_SPREAD * overall
        self.spread_ = np.where(np.isnan(of_controls), overall, of_controls)
        return self

    def transform(self, values: np.ndarray, screen: Screen) -> np.ndarray:
        scores = self._centred(values, screen)
        is_control = screen.is_control & self.uses_controls_
        well = group_codes(screen.metadata, WELL)
        for rows in rows_by_group(group_codes(screen.metadata, ["cell_line"])):
            controls = rows[is_control[rows]]
            n_wells = len(np.unique(well[controls]))
            own = spread(scores[controls])
            mixed = (n_wells * own + self.prior_wells * self.spread_) / (n_wells + self.prior_wells)
            scores[rows] /= np.maximum(np.where(np.isnan(mixed), self.spread_, mixed), self.least_)
        np.nan_to_num(scores, copy=False, posinf=0, neginf=0)
        return np.arcsinh(scores, out=scores) if self.squash else scores

    def _centred(self, values: np.ndarray, screen: Screen) -> np.ndarray:
        if not self.uses_controls_:
            return values - self.median_
        return values - control_medians(values, screen.metadata, screen.is_control)


def finite(values: np.ndarray) -> np.ndarray:
    """A float32 copy in which infinities are missing values."""
    values = np.array(values, dtype=np.float32, order="C")
    values[np.isinf(values)] = np.nan
    return values


def column_medians(values: np.ndarray) -> np.ndarray:
    return pd.DataFrame(values).median().to_numpy(np.float32)


def spread(centred: np.ndarray) -> np.ndarray:
    """Each column's robust SD about zero; the mean deviation where most values are zero; NaN where all are."""
    deviations = pd.DataFrame(np.abs(centred))
    robust, mean = MAD_TO_SD * deviations.median(), np.sqrt(np.pi / 2) * deviations.mean()
    return robust.where(robust > 0, mean).where(mean > 0).to_numpy(np.float32)
