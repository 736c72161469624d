"""A fitted model's predictions for one fold's test rows, beside the baselines'."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from moa_lightning.evaluation.baselines import baseline_logits
from moa_lightning.evaluation.neighbours import nearest_treatments
from moa_lightning.evaluation.voting import pool
from moa_lightning.models.interface import Model
from moa_lightning.screen.screen import Screen, with_line_controls
from moa_lightning.training.evidence import Evidence, gather_evidence
from moa_lightning.training.fitting import Trained
from moa_lightning.training.groups import bounded_sample

Tables = dict[str, pd.DataFrame]  # by level

ROWS_AT_ONCE = 50_000  # whose embeddings are held
NEIGHBOUR_CELLS = 200  # of each well


@dataclass
class Outcome:
    fold: str
    about: dict[str, Any]
    classes: list[str]
    uses_controls: bool
    test: Tables = field(default_factory=dict)
    before: Tables = field(default_factory=dict)  # transfer: the same rows, before tuning
    baselines: dict[str, Tables] = field(default_factory=dict)
    evidence: Evidence = field(default_factory=Evidence)


def predict_test(trained: Trained, screen: Screen, part: np.ndarray) -> Tables:
    model, about = trained
    screen, rows = _tested(screen, part)
    pieces = np.array_split(rows, len(rows) // ROWS_AT_ONCE + 1)
    logits = np.concatenate([model.predict(screen, piece).logits for piece in pieces])
    return _tables(screen.take(rows), logits, model.classes, model.pooling, about["temperatures"])


def evaluate_fold(trained: Trained, screen: Screen, part: np.ndarray, fold: str, first: bool) -> Outcome:
    model, about = trained
    outcome = Outcome(fold, about, model.classes, model.uses_controls)
    test = np.flatnonzero(part == "test")
    if len(test):
        outcome.test = predict_test(trained, screen, part)
        train = np.flatnonzero(np.isin(part, ["train", "val", "tune"]) & screen.labels.isin(model.classes))
        for name, logits in baseline_logits(screen, train, test, model.classes).items():
            outcome.baselines[name] = _tables(screen.take(test), logits, model.classes, "mean", {})
    outcome.evidence = gather_evidence(model, screen, part, outcome.test.get("cell"), with_map=first)
    return outcome


def neighbour_table(model: Model, screen: Screen, part: np.ndarray, other_batch: bool) -> Tables:
    """`nsc` and `nscb` compare profiles that have seen no label."""
    used = (screen.labels.notna().to_numpy() & (part == "test")) | screen.is_control
    sample = screen.take(bounded_sample(screen, used, NEIGHBOUR_CELLS))
    return {"treatment": nearest_treatments(sample, model.profiles(sample), other_batch)}


def _tested(screen: Screen, part: np.ndarray) -> tuple[Screen, np.ndarray]:
    """The test rows with all controls of their lines, and the positions of the test rows among those."""
    given = with_line_controls(screen, part == "test")
    return screen.take(given), np.flatnonzero(part[given] == "test")


def _tables(
    screen: Screen, logits: np.ndarray, classes: list[str], pooling: str, temperatures: dict[str, float]
) -> Tables:
    tables = pool(screen, logits, classes, pooling, temperatures)
    return {
        level: table.assign(untestable=(table["label"].notna() & ~table["label"].isin(classes)).astype(bool))
        for level, table in tables.items()
    }
