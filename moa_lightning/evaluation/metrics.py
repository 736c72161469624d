"""Scores, with intervals from resampling wells."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from moa_lightning.screen.design import WELL
from moa_lightning.screen.screen import group_codes

RESAMPLES = 1000


def score_levels(tables: dict[str, pd.DataFrame]) -> dict[str, dict[str, Any]]:
    """Scores for each level that has a scorable row: one with a label, and not marked `untestable`."""
    scores = {}
    for level, table in tables.items():
        rows = table[scorable(table)]
        if len(rows):
            # Cells of a well are not independent. A treatment spans wells, and is resampled whole.
            groups = np.arange(len(rows)) if level == "treatment" else group_codes(rows, WELL)
            scores[level] = score(rows["label"], rows["predicted"], groups)
    return scores


def scorable(table: pd.DataFrame) -> pd.Series:
    labelled = table["label"].notna()
    return labelled & ~table["untestable"] if "untestable" in table else labelled


def score(label: pd.Series, predicted: pd.Series, groups: np.ndarray) -> dict[str, Any]:
    """`ci95` is the accuracy's. Balanced accuracy and macro F1 average over the classes in `label`."""
    codes, names = pd.factorize(pd.concat([label.astype("string"), predicted.astype("string")]))
    truth, guess = codes[: len(label)], codes[len(label) :]
    right = (truth == guess).astype(float)
    n_true, n_guessed = np.bincount(truth), np.bincount(guess, minlength=len(names))
    n_guessed, n_right = n_guessed[: len(n_true)], np.bincount(truth, right)
    accuracy, by_luck = right.mean(), n_true @ n_guessed.astype(float) / len(truth) ** 2
    plain, balanced = _intervals(truth, right, groups)
    return {
        "n": len(truth),
        "accuracy": float(accuracy),
        "balanced_accuracy": float(np.mean(n_right / n_true)),
        "macro_f1": float(np.mean(2 * n_right / (n_true + n_guessed))),
        "kappa": float((accuracy - by_luck) / (1 - by_luck)) if by_luck < 1 else None,
        "ci95": plain,
        "balanced_ci95": balanced,
    }


def _intervals(truth: np.ndarray, right: np.ndarray, groups: np.ndarray) -> tuple[list[float], list[float]]:
    n = int(groups.max()) + 1
    if right.min() == right.max():
        # Every resample would agree, and claim certainty. The exact binomial bound does not.
        bound = 0.025 ** (1 / n)
        exact = [bound, 1.0] if right[0] else [0.0, 1 - bound]
        return exact, exact
    rows, hits = (csr_array((values, (truth, groups))) for values in (np.ones(len(right)), right))
    rng = np.random.default_rng(0)
    resampled = []
    for _ in range(RESAMPLES):
        times = np.bincount(rng.integers(n, size=n), minlength=n)
        total, correct = rows @ times, hits @ times
        resampled.append([correct.sum() / total.sum(), np.mean(correct[total > 0] / total[total > 0])])
    plain, balanced = np.quantile(resampled, [0.025, 0.975], axis=0).T.tolist()
    return plain, balanced
