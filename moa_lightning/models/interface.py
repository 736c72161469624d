"""What an experiment needs of a model. It never asks whether it has a network or an estimator."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
import pandas as pd

from moa_lightning.screen.screen import Screen


class Tracker(Protocol):
    """Where a model sends its curves."""

    def log(self, values: dict[str, float], step: int) -> None: ...


@dataclass(frozen=True)
class Fitting:
    """The circumstances of one fit."""

    seed: int = 0
    folder: Path | None = None  # for checkpoints; a fit that finds one there goes on from it
    tracker: Tracker | None = None


@dataclass(frozen=True)
class Prediction:
    """One row for each row of the screen, controls included."""

    logits: np.ndarray  # rows × classes; their softmax is the model's own, uncalibrated probability
    embeddings: np.ndarray  # rows × dimensions; where the model uses controls, they lie around the origin


@dataclass(frozen=True)
class Explanation:
    """What a model looks at."""

    importance: pd.DataFrame | None = None  # `feature` (for networks, a channel) and `importance`
    maps: dict[str, np.ndarray] = field(default_factory=dict)  # class activation maps and their crops


class Model(Protocol):
    classes: list[str]  # sorted; set by `fit`
    uses_controls: bool  # whether `predict` refers plates to their negative controls
    pooling: Literal["vote", "mean"]  # how rows are combined into images, wells and treatments

    def view(self, screen: Screen) -> Screen:
        """The rows that this model works on: the cells, or (measured first if need be) their medians."""

    def fit(self, screen: Screen, part: np.ndarray, fitting: Fitting) -> None:
        """`part` is `train`, `val` or `reference` for each row of a view. Test rows are never passed in."""

    def tune(self, screen: Screen, part: np.ndarray, fitting: Fitting) -> None:
        """Go on from the fitted state with a new line's rows of part `tune`, keeping `classes`."""

    def predict(self, screen: Screen) -> Prediction:
        """A row's result depends on that row and on the controls of its own cell line, and on nothing else.

        A control well is left out of its own reference.
        """

    def explain(self, screen: Screen, rows: np.ndarray) -> Explanation:
        """From the labelled rows at these positions; the rest of `screen` is their controls."""

    def save(self, folder: Path) -> dict[str, Any]:
        """Write the weights, and return plain data that the class's `load(folder, saved)` takes."""
