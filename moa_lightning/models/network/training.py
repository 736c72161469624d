"""The two ways in which a classifier learns: from the start, and going on with a new line."""

import numpy as np
import torch

from moa_lightning.models.interface import Fitting
from moa_lightning.models.network import trainer
from moa_lightning.models.network.cells import Cells
from moa_lightning.models.network.classifier import Classifier
from moa_lightning.models.network.datamodule import CropDataModule
from moa_lightning.models.network.learner import Learner, Schedule


def fit_classifier(
    classifier: Classifier, cells: Cells, classes: list[str], part: np.ndarray, fitting: Fitting
) -> None:
    recipe, data = (
        cells.intake.recipe,
        CropDataModule(cells, classes, part == "train", part == "val", fitting.seed),
    )
    epochs = recipe.epochs_for(data.sampler.cells_per_epoch)
    _learn(classifier, data, fitting, recipe.schedule, recipe.learning_rate, epochs)
    if recipe.balance == "each_epoch":
        # A class whose few cells were shown over and over is learnt too narrowly, and too seldom predicted.
        shown = (data.hardware.max_epochs or epochs) * data.sampler.quota
        repeats = torch.tensor([max(shown / len(group), 1) for group in data.sampler.groups])
        classifier.head.bias.data += repeats.log() / 2


def tune_classifier(
    classifier: Classifier, cells: Cells, classes: list[str], part: np.ndarray, fitting: Fitting
) -> None:
    transfer, data = (
        fitting.transfer,
        CropDataModule(cells, classes, part == "tune", part == "val", fitting.seed),
    )
    classifier.freeze(transfer.stages, torch.zeros(1, len(cells.intake.match.channels), *cells.intake.size))
    _learn(classifier, data, fitting, "falling", transfer.learning_rate, transfer.epochs)


def _learn(
    classifier: Classifier, data: CropDataModule, fitting: Fitting, shape: str, rate: float, epochs: int
) -> None:
    schedule = Schedule(shape, rate, data.hardware.max_epochs or epochs, len(data.sampler))
    trainer.fit(
        Learner(classifier, data.intake, schedule, data.hardware.compile), data, data.hardware, fitting
    )
    classifier.cpu().zero_grad()
