"""What an experiment needs of a model. It never asks whether it has a network or an estimator."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
import pandas as pd

from moa_lightning.errors import UserError
from moa_lightning.screen.screen import Screen


class Tracker(Protocol):
    """Where a model sends its curves."""

    def log(self, values: dict[str, float], step: int) -> None: ...


@dataclass(frozen=True)
class Transfer:
    """How a network goes on with a new cell line. The defaults are Warchal et al.'s."""

    stages: int = 1  # of the backbone, counted from the end, that go on learning; the rest is frozen
    learning_rate: float = 1e-4  # at the start; it falls to zero
    epochs: int = 30

    def __post_init__(self) -> None:
        if not (isinstance(self.stages, int) and isinstance(self.epochs, int) and self.epochs > 0):
            raise UserError(
                "transfer.stages and transfer.epochs should be whole numbers, with 1 epoch or more."
            )
        if not (isinstance(self.learning_rate, int | float) and self.learning_rate > 0):
            raise UserError(f"transfer.learning_rate={self.learning_rate} should be a number above 0.")


@dataclass(frozen=True)
class Fitting:
    """The circumstances of one fit."""

    seed: int = 0
    folder: Path | None = None  # for checkpoints; a fit that finds one there goes on from it
    tracker: Tracker | None = None
    transfer: Transfer = Transfer()


@dataclass(frozen=True)
class Prediction:
    """One row for each row that was asked for."""

    logits: np.ndarray  # rows × classes; their softmax is the model's own, uncalibrated probability
    embeddings: np.ndarray  # rows × dimensions; where the model uses controls, they lie around the origin


@dataclass(frozen=True)
class Explanation:
    """What a model looks at."""

    importance: pd.DataFrame | None = None  # `feature` (for networks, a channel) and `importance`
    maps: np.ndarray | None = None  # rows × height × width: where in its crop each row's class was seen


class Model(Protocol):
    name: str
    recipe: Any  # a dataclass of its settings
    classes: list[str]  # sorted; set by `fit`
    refit: bool  # whether to fit again, with the validation rows, once they have calibrated it
    skips_inactive: bool  # whether low doses that do nothing are kept out of its training
    uses_controls: bool  # whether `predict` refers plates to their negative controls
    pooling: Literal["vote", "mean"]  # how rows are combined into images, wells and treatments

    def use(self, trainer: dict[str, Any]) -> None:
        """Run on the hardware that these `trainer.*` keys name."""

    def view(self, screen: Screen) -> Screen:
        """The rows that this model works on: the cells, or (measured first if need be) their medians."""

    def profiles(self, screen: Screen) -> np.ndarray:
        """Embeddings that need no training and see no label."""

    def fit(self, screen: Screen, part: np.ndarray, fitting: Fitting) -> None:
        """`part` is `train`, `val` or `reference` for each row of a view. Test rows are never passed in."""

    def tune(self, screen: Screen, part: np.ndarray, fitting: Fitting) -> None:
        """Go on from the fitted state with a new line's rows of part `tune`, keeping `classes`."""

    def predict(self, screen: Screen, rows: np.ndarray | None = None) -> Prediction:
        """A row's result depends on that row and on the controls of its own cell line, and on nothing else.

        A control well is left out of its own reference. With `rows`, the others serve only as controls.
        """

    def explain(self, screen: Screen, rows: np.ndarray) -> Explanation:
        """From the labelled rows at these positions; the rest of `screen` is their controls."""

    def save(self, folder: Path) -> dict[str, Any]:
        """Write the weights, and return plain data that the class's `load(folder, saved)` takes."""
