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
        self.fit_transform(values, screen=screen)
        return self

    def fit_transform(self, values: np.ndarray, y: Any = None, *, screen: Screen) -> np.ndarray:
        self._begin(values, screen)
        if not self.uses_controls_:
            return values
        assert screen.features is not None
        controls = np.flatnonzero(screen.is_control)
        self.mark_ = str(screen.features.iloc[controls[:200]].nunique().idxmax())
        prints = self._fingerprints(screen)[controls]
        kept = np.argsort(prints, kind="stable")[: 2 * ENOUGH * values.shape[1]]  # a sample of whole wells
        self.controls_, self.prints_, self.seen_ = values[controls[kept]], prints[kept], np.unique(prints)
        sphered, shares = self._whitened(values, screen)
        treated = sphered[~screen.is_control].astype(float)
        leading = np.linalg.eigh(treated.T @ treated)[1][:, ::-1]
        self.phenotypes_ = leading[:, : min(len(treated), values.shape[1] // 10 + 1)].astype(np.float32)
        return self._left_out(sphered, shares, screen)

    def transform(self, values: np.ndarray, screen: Screen) -> np.ndarray:
        return self._left_out(*self._whitened(values, screen), screen) if self.uses_controls_ else values

    def _whitened(self, values: np.ndarray, screen: Screen) -> tuple[np.ndarray, np.ndarray]:
        """And for each control row, the square root of its share in its line's covariance."""
        sphered, shares = np.empty_like(values), np.zeros((len(values), 1))
        is_control, prints = screen.is_control, self._fingerprints(screen)
        for rows in rows_by_group(group_codes(screen.metadata, ["cell_line"])):
            own = rows[is_control[rows]]
            noise = np.vstack([values[own], self.controls_[~np.isin(self.prints_, prints[own])]]).astype(
                float
            )
            weights = trust(np.linalg.norm(noise, axis=1))
            lacking = max(ENOUGH * values.shape[1] - len(own), 0)
            weights[len(own) :] *= min(1, lacking / max(len(noise) - len(own), 1))
            ridge = np.clip(self.ridge * (values.shape[1] / weights.sum()) ** 2, LEAST_RIDGE, MOST_RIDGE)
            roots = np.sqrt(weights / weights.sum())[:, None]
            noise *= roots
            sphered[rows], shares[own] = values[rows] @ whitening(noise.T @ noise, ridge), roots[: len(own)]
        return sphered, shares

    def _left_out(self, sphered: np.ndarray, shares: np.ndarray, screen: Screen) -> np.ndarray:
        """Gives each control well back what its own part in the covariance took from it.

        A control of training also took as much from the training phenotypes, which cannot be given back to
        them. It gets that too, so that its product with them is that of a well that nothing has seen.
        """
        controls = np.flatnonzero(screen.is_control)
        seen = np.isin(self._fingerprints(screen), self.seen_)
        for positions in rows_by_group(group_codes(screen.metadata, WELL)[controls]):
            rows = controls[positions]
            _, singular, directions = np.linalg.svd(sphered[rows] * shares[rows], full_matrices=False)
            stretch = np.maximum(1 - singular**2, 1e-6) ** -0.5
            parts = sphered[rows] @ directions.T
            sphered[rows] = parts * stretch @ directions
            if seen[rows[0]]:
                sphered[rows] += (
                    parts * (stretch**2 - stretch) @ (directions @ self.phenotypes_) @ self.phenotypes_.T
                )
        return sphered

    def _fingerprints(self, screen: Screen) -> np.ndarray:
        """A number for each row's well, from a value and not its plate's name, which screens may share."""
        assert screen.features is not None
        mark = screen.features[self.mark_].groupby(group_codes(screen.metadata, WELL)).transform("max")
        wells = pd.DataFrame({"well": screen.metadata["well"].astype("string"), "mark": mark})
        return pd.util.hash_pandas_object(wells, index=False).to_numpy()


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
