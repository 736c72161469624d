"""Scores of several runs, and their differences on the test wells that they share."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from moa_lightning.evaluation.metrics import RESAMPLES
from moa_lightning.report.runs import Trial

POOLED = "pooled"
MOST_PAIRED = 6  # models; with more, each is compared with the best alone
COLUMNS = ["experiment", "added_lines", "holdout", "model", "against", "shared", "difference", "low", "high"]


def score_table(trials: list[Trial]) -> pd.DataFrame:
    """A row for each trial."""
    return pd.DataFrame(
        {
            "experiment": trial.experiment,
            "added_lines": " + ".join(trial.added),
            "n_added": len(trial.added),
            "holdout": trial.holdout,
            "model": trial.model,
            "seed": trial.metrics["seed"],
            "level": trial.level,
            "n": len(trial.rows),
            "accuracy": trial.rows["right"].mean(),
            "balanced_accuracy": trial.rows.groupby("label")["right"].mean().mean(),
            "saw_of_test": trial.metrics["saw_of_test"],
            "simulated": trial.metrics["simulated"],
            "run": str(trial.folder),
        }
        for trial in trials
    )


def difference_table(trials: list[Trial], scores: pd.DataFrame) -> pd.DataFrame:
    """Each pair of models, on each held-out line and on all of them together."""
    rows: list[dict[str, Any]] = []
    for (experiment, added), own in scores.groupby(["experiment", "added_lines"]):
        wells = {
            model: _rightness([trials[n] for n in its.index])
            for model, its in own.groupby("model", sort=False)
        }
        ranked = list(own.groupby("model")["balanced_accuracy"].mean().sort_values(ascending=False).index)
        pairs = (
            combinations(ranked, 2) if len(ranked) <= MOST_PAIRED else ((ranked[0], b) for b in ranked[1:])
        )
        for model, against in pairs:
            named = {"experiment": experiment, "added_lines": added, "model": model, "against": against}
            rows += [named | row for row in _differences(wells[model], wells[against])]
    return pd.DataFrame(rows, columns=COLUMNS)


def _rightness(trials: list[Trial]) -> pd.Series:
    """For each well, the share of seeds in which it was right."""
    rows = pd.concat(trial.rows.assign(holdout=trial.holdout) for trial in trials)
    return rows.groupby(["holdout", "key", "label"])["right"].mean()


def _differences(ours: pd.Series, theirs: pd.Series) -> Iterator[dict[str, Any]]:
    gains = (ours - theirs).dropna().rename("gain").reset_index()
    parts = list(gains.groupby("holdout"))
    for holdout, own in [*([(POOLED, gains)] if len(parts) > 1 else []), *parts]:
        difference, low, high = paired_difference(own["gain"].to_numpy(), pd.factorize(own["label"])[0])
        yield {"holdout": holdout, "shared": len(own), "difference": difference, "low": low, "high": high}


def paired_difference(gain: np.ndarray, classes: np.ndarray) -> tuple[float, float, float]:
    """The mean over classes of the wells' mean gain, with a 95% interval from resampling wells."""
    # Wells with the same class and gain are interchangeable, so only how many of each are drawn matters.
    kinds, counts = np.unique(np.column_stack([classes, gain]), axis=0, return_counts=True)
    starts = np.unique(kinds[:, 0], return_index=True)[1]
    drawn = np.vstack(
        [counts, np.random.default_rng(0).multinomial(len(gain), counts / len(gain), RESAMPLES)]
    )
    totals, sizes = (np.add.reduceat(values, starts, axis=1) for values in (drawn * kinds[:, 1], drawn))
    means = (totals / np.maximum(sizes, 1)).sum(axis=1) / (sizes > 0).sum(axis=1)
    low, high = np.quantile(means[1:], [0.025, 0.975])
    if np.ptp(gain) == 0:  # every resample agrees, yet this share of wells could differ unseen
        unseen = 1 - 0.025 ** (1 / len(gain))
        low, high = gain[0] - unseen * (1 + gain[0]), gain[0] + unseen * (1 - gain[0])
    return float(means[0]), float(low), float(high)
