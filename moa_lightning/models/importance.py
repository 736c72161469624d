"""How much a classifier leans on each of its inputs."""

from collections.abc import Callable

import numpy as np
from scipy.special import log_softmax

MOST_TRIALS = 30_000  # rows × features put to the classifier
BLOCK = 2**23  # values held at one time


def permutation_importance(
    logits_of: Callable[[np.ndarray], np.ndarray], values: np.ndarray, truth: np.ndarray
) -> np.ndarray:
    """The mean fall in the true class's log probability when a column is dealt out again among the rows.

    Many columns go to the classifier in one call: a call costs boosted trees far more than a row does.
    """
    random, n_features = np.random.default_rng(0), values.shape[1]
    rows = random.permutation(len(values))[: max(32, MOST_TRIALS // n_features)]
    values, truth = values[rows], truth[rows]
    dealt, position = np.roll(values, 1, axis=0), np.arange(len(rows))

    def fit(trials: np.ndarray) -> np.ndarray:
        found = log_softmax(logits_of(trials.reshape(-1, n_features)), axis=1)
        return found.reshape(len(trials), len(rows), -1)[:, position, truth].mean(axis=1)

    after = []
    for columns in np.array_split(
        np.arange(n_features), min(n_features * values.size // BLOCK + 1, n_features)
    ):
        trials = np.repeat(values[None], len(columns), axis=0)
        trials[np.arange(len(columns)), :, columns] = dealt[:, columns].T
        after.append(fit(trials))
    return fit(values[None]) - np.concatenate(after)
