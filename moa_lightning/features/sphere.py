"""Damping the directions in which untreated wells vary."""

from typing import Any, Self

import numpy as np

from moa_lightning.features.normalise import ScreenTransformer
from moa_lightning.screen.screen import Screen


class Sphere(ScreenTransformer):
    """Zero-phase whitening by the covariance of the training controls; `ridge` is a share of its mean variance."""

    def __init__(self, ridge: float = 0.3) -> None:
        self.ridge = ridge

    def fit(self, values: np.ndarray, y: Any = None, *, screen: Screen) -> Self:
        self._begin(values, screen)
        noise = values[screen.is_control] if self.uses_controls_ else values
        self.matrix_ = whitening(noise.T @ noise / len(noise), self.ridge)
        return self

    def transform(self, values: np.ndarray, screen: Screen) -> np.ndarray:
        return values @ self.matrix_


def whitening(covariance: np.ndarray, ridge: float) -> np.ndarray:
    variances, directions = np.linalg.eigh(covariance)
    scale = (np.maximum(variances, 0) + ridge * (variances.mean() or 1)) ** -0.5
    return ((directions * scale) @ directions.T).astype(np.float32)
