"""Common factors, and the space in which distances are measured."""

import warnings
from typing import Any

import numpy as np
from sklearn.covariance import oas
from sklearn.decomposition import PCA, FactorAnalysis, FastICA
from sklearn.exceptions import ConvergenceWarning

from moa_lightning.features.sphere import whitening

MOST_COMPONENTS = 30
MOST_ROWS = 5000  # to fit on
FOLDS = 8
LEAST_UNIQUE = 0.1  # of a feature's variance; without it, near copies of a feature magnify rounding errors


def count_components(z: np.ndarray, seed: int = 0) -> int:
    """Horn's parallel analysis: the components larger than the largest of the same values, shuffled."""
    z = (z - z.mean(0)) / (z.std(0) + 1e-9)
    most = min(MOST_COMPONENTS, *z.shape)
    shuffled = np.random.default_rng(seed).permuted(z, axis=0)
    real, chance = (PCA(most, random_state=seed).fit(table).explained_variance_ for table in (z, shuffled))
    return max(1, int((real > chance[0]).sum()))


def fit_reduction(z: np.ndarray, method: str, components: int | None, seed: int = 0) -> Any:
    """A fitted scikit-learn transformer: `factors` (varimax-rotated), `pca` or `ica`."""
    z = z[np.sort(np.random.default_rng(seed).permutation(len(z))[:MOST_ROWS])].astype(float)
    n = min(components or count_components(z, seed), z.shape[1], len(z) - 1)
    reduction = {
        "factors": FactorAnalysis(n, rotation="varimax", max_iter=30, tol=1, random_state=seed),
        "pca": PCA(n, random_state=seed),
        "ica": FastICA(n, random_state=seed),
    }[method]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # distances depend on the span, not on the axes
        return reduction.fit(z)


def factor_scores(
    z: np.ndarray, usable: np.ndarray, method: str, components: int | None, seed: int
) -> np.ndarray:
    """With the reference at the origin; NaN for the rows that are not usable."""
    reduction = fit_reduction(z[usable], method, components, seed)
    origin = reduction.transform(np.zeros((1, z.shape[1])))
    scores = np.full((len(z), origin.shape[1]), np.nan, np.float32)
    scores[usable] = reduction.transform(z[usable]) - origin
    return scores


def loadings(z: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Features × components: their correlations."""
    left, right = ((table - table.mean(0)) / (table.std(0) + 1e-9) for table in (z, scores))
    return left.T @ right / len(z)


def distance_space(z: np.ndarray, scores: np.ndarray, inactive: np.ndarray) -> np.ndarray:
    """Factor scores, then what they leave of each feature, in standard deviations of the inactive wells.

    The remainder lets a rare phenotype be found though it shapes no factor. It is weighed down so that its
    many dimensions add no more noise than the factors do. An inactive well is scaled by the others only.
    """
    n_factors = scores.shape[1]
    slopes = np.linalg.lstsq(scores - scores.mean(0), z - z.mean(0), rcond=None)[0].astype(np.float32)
    rest = z - scores @ slopes
    weight = min(1, max(n_factors, 10) / max(z.shape[1] - n_factors, 1)) ** 0.25
    unit = scores[inactive].std(0) + 1e-3 * scores.std(0) + 1e-9
    scores = scores / unit
    fold = np.full(len(z), -1)
    fold[inactive] = np.arange(inactive.sum()) % FOLDS
    space = np.empty((len(z), n_factors + z.shape[1]), np.float32)
    for number in np.unique(fold):
        rows, known = fold == number, inactive & (fold != number)
        covariance = oas(scores[known], assume_centered=True)[0]
        variance = (rest[known] ** 2).mean(0)
        variance = (known.sum() * variance + 8 * variance.mean()) / (known.sum() + 8)
        space[rows, :n_factors] = scores[rows] @ whitening(covariance, 1e-3)
        space[rows, n_factors:] = weight * rest[rows] / np.sqrt(np.maximum(variance, LEAST_UNIQUE))
    return space
