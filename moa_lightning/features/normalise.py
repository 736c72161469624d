"""Features relative to the negative controls.

These steps need to know each row's plate and well, so they take the screen beside the values.
"""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin

from moa_lightning.features.reference import control_means, control_medians, rows_by_group
from moa_lightning.screen.aggregate import group_medians
from moa_lightning.screen.design import WELL
from moa_lightning.screen.screen import Screen, group_codes

MAD_TO_SD = 1.4826
# No feature is scaled by less than this share of its spread over all training rows.
LEAST_SPREAD = 0.01
ODD = 5  # a control this many times further out than is usual has gone wrong


class ScreenTransformer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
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


class LogScale(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """The logarithm of each feature that is never negative in training, so that a gain becomes an offset.

    Below `knee` times the feature's median it turns into a straight line, which zero and less can pass.
    """

    def __init__(self, knee: float = 0.05) -> None:
        self.knee = knee

    def fit(self, values: np.ndarray, y: Any = None) -> Self:
        self.n_features_in_ = values.shape[1]
        typical = column_medians(np.where(values > 0, values, np.nan))
        self.logged_ = np.flatnonzero(~(values < 0).any(axis=0) & (typical > 0))
        self.knees_ = self.knee * typical[self.logged_]
        return self

    def transform(self, values: np.ndarray) -> np.ndarray:
        values = values.copy()
        values[:, self.logged_] = np.arcsinh(values[:, self.logged_] / self.knees_)
        return values


class ControlZScore(ScreenTransformer):
    """Subtracts the centre of the plate's controls, and divides by the spread of the cell line's.

    `robust` takes the median and MAD. The default takes the mean and SD with odd wells weighted down: a mean
    keeps the linear relations between features, which sphering relies on.
    A line with few control wells leans on the spread seen in training, which counts as `prior_wells` wells.
    With no controls in the design, centre and spread are those of the training rows.
    A missing value becomes 0: like the controls. Scores beyond `squash` grow only as their logarithm.
    """

    def __init__(self, robust: bool = False, squash: float | None = 20, prior_wells: float = 8) -> None:
        self.robust = robust
        self.squash = squash
        self.prior_wells = prior_wells

    def fit(self, values: np.ndarray, y: Any = None, *, screen: Screen) -> Self:
        self._begin(values, screen)
        self.median_ = column_medians(values)
        centred, of_controls = self._centred(values, screen)
        overall = np.nan_to_num(spread(centred), nan=1.0)
        self.least_ = LEAST_SPREAD * overall
        known = pd.DataFrame([own for _, _, own in of_controls], columns=range(len(overall)), dtype=float)
        self.spread_ = known.median().fillna(pd.Series(overall)).to_numpy(np.float32)
        return self

    def transform(self, values: np.ndarray, screen: Screen) -> np.ndarray:
        scores, of_controls = self._centred(values, screen)
        for rows, n_wells, own in of_controls:
            mixed = (n_wells * own + self.prior_wells * self.spread_) / (n_wells + self.prior_wells)
            scores[rows] /= np.maximum(np.where(np.isnan(mixed), self.spread_, mixed), self.least_)
        if not self.uses_controls_:
            scores /= self.spread_
        np.nan_to_num(scores, copy=False, posinf=0, neginf=0)
        return self.squash * np.arcsinh(scores / self.squash) if self.squash else scores

    def _centred(
        self, values: np.ndarray, screen: Screen
    ) -> tuple[np.ndarray, list[tuple[np.ndarray, int, np.ndarray]]]:
        """And for each cell line its rows, its number of control wells, and their spread."""
        if not self.uses_controls_:
            return values - self.median_, []
        metadata, is_control = screen.metadata, screen.is_control
        centred = values - control_medians(values, metadata, is_control)
        lines = rows_by_group(group_codes(metadata, ["cell_line"]))
        controls = [rows[is_control[rows]] for rows in lines]
        if self.robust:
            spreads = [spread(centred[own]) for own in controls]
        else:
            weights = np.zeros(len(values), np.float32)
            for own in controls:
                weights[own] = _trust(centred[own]) ** 2
            centred = values - control_means(values, metadata, is_control, weights)
            spreads = [_deviation(centred[own], weights[own]) for own in controls]
        well = group_codes(metadata, WELL)
        n_wells = [len(np.unique(well[own])) for own in controls]
        return centred, list(zip(lines, n_wells, spreads, strict=True))


def trust(distances: np.ndarray) -> np.ndarray:
    """A weight for each control, under which none adds more variance than one that is just ODD."""
    return np.minimum(1, (ODD * np.median(distances) + 1e-9) / (distances + 1e-9)) ** 2


def finite(values: np.ndarray) -> np.ndarray:
    """A float32 copy in which infinities are missing values."""
    values = np.array(values, dtype=np.float32, order="C")
    values[np.isinf(values)] = np.nan
    return values


def column_medians(values: np.ndarray) -> np.ndarray:
    if not len(values):
        return np.full(values.shape[1], np.nan, np.float32)
    return group_medians(values.T, np.zeros(len(values), int))[0]


def spread(centred: np.ndarray) -> np.ndarray:
    """Each column's robust SD about zero; its mean deviation if most values are zero; NaN if all are."""
    deviations = np.abs(centred)
    found = MAD_TO_SD * column_medians(deviations)
    found[found == 0] = np.sqrt(np.pi / 2) * np.nanmean(deviations[:, found == 0], axis=0)
    return np.where(found > 0, found, np.nan).astype(np.float32)


def _trust(centred: np.ndarray) -> np.ndarray:
    return trust(np.linalg.norm(np.nan_to_num(centred / spread(centred)).astype(float), axis=1))


def _deviation(centred: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each column's weighted root mean square; NaN where there is none."""
    with np.errstate(all="ignore"):
        found = np.sqrt(weights @ np.nan_to_num(centred).astype(float) ** 2 / (weights @ ~np.isnan(centred)))
    return np.where(found > 0, found, np.nan).astype(np.float32)
