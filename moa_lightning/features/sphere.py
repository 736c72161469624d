"""Damping the directions in which wells that should be alike differ."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.preprocessing import normalize

from moa_lightning.features.normalise import ScreenTransformer, trust
from moa_lightning.features.reference import rows_by_group
from moa_lightning.screen.design import WELL
from moa_lightning.screen.screen import Screen, group_codes

ENOUGH = 2  # control rows for each feature; a line with fewer is topped up with the training controls
LEAST_RIDGE, MOST_RIDGE = 1e-3, 1.0


class Sphere(ScreenTransformer):
    """Zero-phase whitening of each cell line by its own controls, which must lie around the origin.

    This is what makes one line's response look like another's. A control well comes out as it would if it
    had been left out of the covariance, so the controls show how far an inactive well strays.
    The ridge, as a share of the mean variance, is `ridge` × (features / control rows)².
    """

    def __init__(self, ridge: float = 0.03) -> None:
        self.ridge = ridge

    def fit(self, values: np.ndarray, y: Any = None, *, screen: Screen) -> Self:
        self._begin(values, screen)
        controls = np.flatnonzero(screen.is_control)
        names = _well_names(screen)[controls]
        kept = np.argsort(names, kind="stable")[: 2 * ENOUGH * values.shape[1]]  # a sample of whole wells
        self.controls_, self.wells_ = values[controls[kept]], names[kept]
        return self

    def transform(self, values: np.ndarray, screen: Screen) -> np.ndarray:
        if not self.uses_controls_:
            return values
        sphered, is_control, names = np.empty_like(values), screen.is_control, _well_names(screen)
        for rows in rows_by_group(group_codes(screen.metadata, ["cell_line"])):
            own = rows[is_control[rows]]
            noise = np.vstack([values[own], self.controls_[~np.isin(self.wells_, names[own])]]).astype(float)
            weights = trust(np.linalg.norm(noise, axis=1))
            lacking = max(ENOUGH * values.shape[1] - len(own), 0)
            weights[len(own) :] *= min(1, lacking / max(len(noise) - len(own), 1))
            ridge = np.clip(self.ridge * (values.shape[1] / weights.sum()) ** 2, LEAST_RIDGE, MOST_RIDGE)
            shares = np.sqrt(weights / weights.sum())[:, None]
            noise *= shares
            sphered[rows] = values[rows] @ whitening(noise.T @ noise, ridge)
            for well in rows_by_group(np.unique(names[own], return_inverse=True)[1]):
                sphered[own[well]] = _left_out(sphered[own[well]], shares[well])
        return sphered


class DampWithinCompound(ScreenTransformer):
    """Damps the directions in which the wells of one perturbation disagree: by replicate, dose or line.

    It sees which wells got the same thing, and no label. `ridge` is a share of the mean variance.
    """

    def __init__(self, ridge: float = 4.0) -> None:
        self.ridge = ridge

    def fit(self, values: np.ndarray, y: Any = None, *, screen: Screen) -> Self:
        self._begin(values, screen)
        perturbation = screen.metadata[screen.design.perturbation]
        treated = ~screen.is_control & perturbation.notna().to_numpy()
        directions = pd.DataFrame(normalize(values)[treated])
        means = directions.groupby(pd.factorize(perturbation)[0][treated]).transform("mean")
        residuals = (directions - means).to_numpy(float)
        matrix = whitening(residuals.T @ residuals, self.ridge)
        self.matrix_ = matrix / matrix.diagonal().mean()
        return self

    def transform(self, values: np.ndarray, screen: Screen) -> np.ndarray:
        return values @ self.matrix_


def whitening(covariance: np.ndarray, ridge: float) -> np.ndarray:
    """The symmetric inverse root, after adding `ridge` times the mean variance."""
    variances, directions = np.linalg.eigh(covariance)
    scale = (np.maximum(variances, 0) + ridge * (variances.mean() or 1)) ** -0.5
    return ((directions * scale) @ directions.T).astype(np.float32)


def _left_out(sphered: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """One well's rows, whitened further for what they themselves added to the covariance."""
    _, singular, directions = np.linalg.svd(sphered * shares, full_matrices=False)
    stretch = np.maximum(1 - singular**2, 1e-6) ** -0.5 - 1
    return sphered + (sphered @ directions.T * stretch) @ directions


def _well_names(screen: Screen) -> np.ndarray:
    """A number for each row that follows from its line, plate and well, in any table."""
    return pd.util.hash_pandas_object(screen.metadata[WELL].astype("string"), index=False).to_numpy()
