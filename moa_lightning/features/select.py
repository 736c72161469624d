"""Dropping features that say nothing, or nothing new."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags


class _Selector(SelectorMixin, BaseEstimator):
    keep_: np.ndarray

    def _get_support_mask(self) -> np.ndarray:
        return self.keep_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class DropUninformative(_Selector):
    """Drops features whose variance is at most `variance`, or of which `missing` or more is missing."""

    def __init__(self, variance: float = 0.0, missing: float = 0.95) -> None:
        self.variance = variance
        self.missing = missing

    def fit(self, values: np.ndarray, y: Any = None) -> Self:
        table = pd.DataFrame(values, copy=False)
        self.n_features_in_ = table.shape[1]
        varies = (table.max() > table.min()) & (table.var() > self.variance)
        self.keep_ = (varies & (table.isna().mean() < self.missing)).to_numpy()
        return self


class DropCorrelated(_Selector):
    """Of a pair correlated above `threshold`, of either sign, keeps the more complete, or else the first."""

    def __init__(self, threshold: float = 0.9) -> None:
        self.threshold = threshold

    def fit(self, values: np.ndarray, y: Any = None) -> Self:
        values = np.asarray(values)
        self.n_features_in_ = values.shape[1]
        alike = np.abs(_correlations(values)) > self.threshold
        self.keep_ = np.zeros(self.n_features_in_, bool)
        for feature in np.argsort(np.isnan(values).sum(axis=0), kind="stable"):
            self.keep_[feature] = not (alike[feature] & self.keep_).any()
        return self


def _correlations(values: np.ndarray) -> np.ndarray:
    """`DataFrame.corr`, by matrix products: over the rows that have both features."""
    present = ~np.isnan(values)
    with np.errstate(all="ignore"):
        centred = np.where(present, values - np.nansum(values, axis=0, dtype=float) / present.sum(axis=0), 0)
        if present.all():
            scaled = (centred / np.linalg.norm(centred, axis=0)).astype(np.float32)
            return scaled.T @ scaled
        ones = present.astype(float)
        counts, sums = ones.T @ ones, centred.T @ ones
        squares = (centred**2).T @ ones - sums**2 / counts
        return (centred.T @ centred - sums * sums.T / counts) / np.sqrt(squares * squares.T)
