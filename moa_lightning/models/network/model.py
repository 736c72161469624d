"""The network behind the model interface."""

from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from moa_lightning.errors import UserError
from moa_lightning.features.reference import rows_by_group
from moa_lightning.models.interface import Explanation, Fitting, Prediction
from moa_lightning.models.network.batches import Batches
from moa_lightning.models.network.classifier import Classifier
from moa_lightning.models.network.controls import Controls, Summaries
from moa_lightning.models.network.embedder import Embedder
from moa_lightning.models.network.explain import channels_and_maps
from moa_lightning.models.network.hardware import Hardware
from moa_lightning.models.network.intake import Intake
from moa_lightning.models.network.pixels import Match, brightness
from moa_lightning.models.network.recipe import Recipe
from moa_lightning.models.recipes import make_model
from moa_lightning.screen.crops import Geometry
from moa_lightning.screen.screen import Screen, group_codes, sample_rows

FILE = "weights.safetensors"


class Network:
    """Pixels are scaled by the plate's controls before the backbone, and embeddings centred on them after."""

    kind = "network"
    refit = False

    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.name, self.pooling = recipe, recipe.name, recipe.pooling
        self.skips_inactive = recipe.skip_inactive and recipe.pretrained  # random filters would miss too much
        self.uses_controls = recipe.use_controls
        self.classes: list[str] = []
        self.hardware = Hardware()
        self.geometry: Geometry | None = None  # of the crops that it was built for
        self._usual: list[float] = []  # the brightness of training, for a design without controls
        self._forget()

    @classmethod
    def from_config(cls, settings: dict[str, Any]) -> Self:
        return cls(Recipe.from_config(settings))

    @staticmethod
    def pretrained() -> Any:
        """The default network as ImageNet left it. It has no classes, and takes the first crops it meets."""
        return make_model()

    def use(self, trainer: dict[str, Any]) -> None:
        self.hardware = Hardware.from_config(trainer)
        self._forget()

    def view(self, screen: Screen) -> Screen:
        if screen.crops is None:
            raise UserError(
                f"{self.name} needs crops of cells, but {screen.name} is a feature table. "
                "Give a store from moa-prepare, or use a feature model such as model=gbt or model=linear."
            )
        return screen

    def profiles(self, screen: Screen) -> np.ndarray:
        untrained = Network(replace(self.recipe, views=1, use_controls=True, standardise=True))
        untrained.hardware = self.hardware
        return untrained.predict(screen).embeddings

    def fit(self, screen: Screen, part: np.ndarray, fitting: Fitting) -> None:
        from moa_lightning.models.network.training import fit_classifier  # Lightning is slow to import

        self.classes = sorted(screen.labels[part == "train"].dropna().unique())
        self._build(screen, fitting.seed)
        fit_classifier(self._classifier, self._lessons(screen, part, "train", fitting), fitting)
        self._finish(screen)

    def tune(self, screen: Screen, part: np.ndarray, fitting: Fitting) -> None:
        from moa_lightning.models.network.training import tune_classifier

        lines = screen.metadata["cell_line"]
        own = lines.isin(lines[part == "tune"].unique()).to_numpy()
        screen, part = screen.take(own), part[own]
        if self.uses_controls:  # tuning starts from the answers that the line's controls already give
            self._classifier.move_origin(self._origin(screen))
        tune_classifier(self._classifier, self._lessons(screen, part, "tune", fitting), fitting)
        self._finish(screen)

    def predict(self, screen: Screen, rows: np.ndarray | None = None) -> Prediction:
        rows = np.arange(len(screen)) if rows is None else rows
        if self.geometry is None:
            self._build(screen, seed=0)
            self._scale_by_sample(screen)
        source, intake = self._batches(screen), self._intake(screen)
        embeddings = self._embedder(source, rows, intake, self.recipe.views)
        if self.uses_controls:
            controls = Controls.of(screen)
            centres = controls.centres(self._control_sums(controls, source, intake, (rows, embeddings)))
            for own in rows_by_group(controls.well[rows]):
                embeddings[own] -= centres[controls.well[rows[own[0]]]]
        spread, weight, bias = (values.detach().numpy() for values in self._classifier.linear())
        origin = self._classifier.control.numpy()
        if not self.uses_controls:
            embeddings -= origin
        logits = embeddings @ weight.T + (weight @ origin + bias)
        embeddings /= spread
        return Prediction(logits[:, : len(self.classes)], embeddings)

    def explain(self, screen: Screen, rows: np.ndarray) -> Explanation:
        assert self.geometry is not None
        source, intake = self._batches(screen), self._intake(screen)
        images = map(intake, self._embedder.batches(source, rows, intake))
        logits = self.predict(screen, rows).logits
        importance, maps = channels_and_maps(self._embedder, images, logits, source.classes[rows])
        return Explanation(pd.DataFrame({"feature": self.geometry.channels, "importance": importance}), maps)

    def save(self, folder: Path) -> dict[str, Any]:
        assert self.geometry is not None
        weights = {name: values.contiguous() for name, values in self._classifier.state_dict().items()}
        (folder / FILE).write_bytes(save(weights))
        fitted = {"classes": self.classes, "uses_controls": self.uses_controls, "brightness": self._usual}
        return {"recipe": asdict(self.recipe), "geometry": asdict(self.geometry), **fitted}

    @classmethod
    def load(cls, folder: Path, saved: dict[str, Any]) -> Self:
        model = cls.from_config(saved["recipe"])
        model.classes, model.uses_controls = saved["classes"], saved["uses_controls"]
        model._usual, model.geometry = saved["brightness"], Geometry.from_json(saved["geometry"])
        model._classifier = model._new_classifier(pretrained=False)
        try:
            model._classifier.load_state_dict(load_file(folder / FILE))
        except (OSError, SafetensorError, RuntimeError) as error:
            raise UserError(
                f"{folder / FILE} is missing or damaged. Copy the run again, or train anew."
            ) from error
        return model

    def _new_classifier(self, pretrained: bool) -> Classifier:
        assert self.geometry is not None
        size = self.recipe.input_size(self.geometry.size)
        self._forget()
        return Classifier(self.recipe, len(self.geometry.channels), size, len(self.classes), pretrained)

    def _build(self, screen: Screen, seed: int) -> None:
        self.geometry = self.view(screen).geometry
        self.uses_controls = self.recipe.use_controls and bool(screen.design.control)
        if self.uses_controls:
            Controls.of(screen).check()
        elif self.recipe.standardise:
            self._usual = self._brightness(screen, _spread_over(screen)).mean(axis=0).tolist()
        torch.manual_seed(seed)
        self._classifier = self._new_classifier(self.recipe.pretrained)

    def _finish(self, screen: Screen) -> None:
        self._forget()
        if not self.hardware.follows:
            self._classifier.control.copy_(self._origin(screen))

    def _origin(self, screen: Screen) -> torch.Tensor:
        """Where the controls of training lie: a new plate's are moved there."""
        source, intake = self._batches(screen), self._intake(screen)
        if self.uses_controls:
            controls = Controls.of(screen)
            origin = self._control_sums(controls, source, intake).sum(axis=0) / controls.cells.sum()
        else:
            origin = self._embedder(source, _spread_over(screen), intake, 1).mean(axis=0)
        return torch.from_numpy(origin).float()

    def _scale_by_sample(self, screen: Screen) -> None:
        """An untrained network has no statistics of its own: those of the controls serve."""
        rows = _spread_over(screen, screen.is_control if self.uses_controls else None)
        sample = self._embedder(self._batches(screen), rows, self._intake(screen), 1)
        self._classifier.control.copy_(torch.from_numpy(sample.mean(axis=0)))
        if self.recipe.pool_stages:
            variance = sample.var(axis=0)
            self._classifier.get_buffer("scale.running_var").copy_(
                torch.from_numpy(variance + 0.01 * variance.mean())
            )

    def _lessons(self, screen: Screen, part: np.ndarray, taught: str, fitting: Fitting) -> Any:
        from moa_lightning.models.network.datamodule import CropDataModule

        rows, val = np.flatnonzero(part == taught), np.flatnonzero(part == "val")
        lines = group_codes(screen.metadata, ["cell_line"])
        return CropDataModule(
            self._batches(screen), self._intake(screen), rows, val, lines, self.hardware, fitting.seed
        )

    def _intake(self, screen: Screen) -> Intake:
        store = self.view(screen).geometry
        assert self.geometry is not None and store is not None
        return Intake(self.recipe, Match.between(store, self.geometry, screen.name))

    def _batches(self, screen: Screen) -> Batches:
        assert screen.crops is not None and self.geometry is not None
        width = len(self.geometry.channels)
        if self.uses_controls and self.recipe.standardise:
            controls = Controls.of(screen)
            sums = controls.sums(lambda rows: self._brightness(screen, rows), width, self._known_brightness)
            reference = controls.brightness(sums)[controls.well]
        else:
            reference = np.tile(np.float32([*(self._usual or [0] * width), 1]), (len(screen), 1))
        return Batches(screen.crops, reference, pd.Index(self.classes).get_indexer(screen.labels))

    def _brightness(self, screen: Screen, rows: np.ndarray) -> np.ndarray:
        assert screen.crops is not None
        match, pieces = self._intake(screen).match, np.array_split(rows, -(-len(rows) // 64))
        return np.concatenate([brightness(match(torch.from_numpy(screen.crops.read(own)))) for own in pieces])

    def _control_sums(
        self,
        controls: Controls,
        source: Batches,
        intake: Intake,
        done: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> np.ndarray:
        def measure(rows: np.ndarray) -> np.ndarray:
            if done is not None and (found := pd.Index(done[0]).get_indexer(rows)).min() >= 0:
                return done[1][found]
            return self._embedder(source, rows, intake, self.recipe.views)

        return controls.sums(measure, len(self._classifier.control), self._known_embeddings)

    @cached_property
    def _embedder(self) -> Embedder:
        return Embedder(self._classifier, self.hardware)

    def _forget(self) -> None:
        self.__dict__.pop("_embedder", None)
        self._known_brightness: Summaries = {}
        self._known_embeddings: Summaries = {}


def _spread_over(screen: Screen, among: np.ndarray | None = None) -> np.ndarray:
    """Up to 1,024 cells, from many wells."""
    rows = sample_rows(screen, np.ones(len(screen), bool) if among is None else among, 16)
    return rows[:: -(-len(rows) // 1024)]
