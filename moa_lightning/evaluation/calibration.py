"""Temperature scaling, fitted on validation wells."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from moa_lightning.evaluation.voting import level_codes, pool_logits
from moa_lightning.screen.screen import Screen


def fit_temperatures(
    screen: Screen, logits: np.ndarray, classes: list[str], pooling: str
) -> dict[str, float]:
    """One temperature for each level, since the mean of many cells is surer than one of them."""
    known = screen.labels.isin(classes).to_numpy()
    if not known.any():
        return {}
    screen, logits = screen.take(known), logits[known]
    truth = np.searchsorted(classes, screen.labels.to_numpy(str))
    temperatures = {}
    for level, codes in level_codes(screen):
        first = np.unique(codes, return_index=True)[1]
        temperatures[level] = _temperature(pool_logits(logits, codes, pooling)[0], truth[first])
    return temperatures


def _temperature(logits: np.ndarray, truth: np.ndarray) -> float:
    # Platt's soft targets and a prior around 1: a few rows, all right, must not lead to certainty.
    doubt = 1 / (len(truth) + 2)

    def loss(log_temperature: float) -> float:
        scaled = log_softmax(logits / np.exp(log_temperature), axis=1)
        fit = (1 - doubt) * scaled[np.arange(len(truth)), truth].sum() + doubt * scaled.mean(axis=1).sum()
        return float(log_temperature**2 / 2 - fit)

    return float(np.exp(minimize_scalar(loss, bounds=(-4, 5), method="bounded").x))
