"""The network behind the model interface."""

from collections import defaultdict
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import nn

from moa_lightning.errors import UserError
from moa_lightning.models.interface import Explanation, Fitting, Prediction
from moa_lightning.models.network.cells import Cells, Embed
from moa_lightning.models.network.classifier import Classifier
from moa_lightning.models.network.controls import Summaries
from moa_lightning.models.network.embedder import Embedder
from moa_lightning.models.network.explain import channels_and_maps
from moa_lightning.models.network.hardware import Hardware
from moa_lightning.models.network.intake import Intake
from moa_lightning.models.network.pixels import Match
from moa_lightning.models.network.probe import Features, Probe, feature_scale, logit_spread
from moa_lightning.models.network.recipe import Recipe
from moa_lightning.models.recipes import make_model
from moa_lightning.screen.crops import Geometry
from moa_lightning.screen.screen import Screen

FILE = "weights.safetensors"
PROBE_CELLS = 6000  # that its discriminant is fitted on


class Network:
    """A trained classifier and a frozen probe, whose logits add up.

    Pixels are scaled by the plate's controls before each backbone, and embeddings centred on them after it.
    """

    kind = "network"
    refit = False

    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.pooling = recipe, recipe.pooling
        family = recipe.backbone.partition(".")[0]
        self.name = family if recipe.name.startswith("resnet18") and family != "resnet18" else recipe.name
        self.skips_inactive = recipe.skip_inactive and recipe.pretrained  # random filters would miss too much
        self.uses_controls = recipe.use_controls
        self.classes: list[str] = []
        self.geometry: Geometry | None = None  # of the crops that it was built for
        self.classifier: Classifier | None = None
        self.probe: Probe | None = None
        self._usual: list[float] = []  # the brightness of training, for a design without controls
        self._features = Features()
        self.use({})

    @classmethod
    def from_config(cls, settings: dict[str, Any]) -> Self:
        return cls(Recipe.from_config(settings))

    @staticmethod
    def pretrained() -> Any:
        """The default network before any training. It has no classes, and embeds with its probe alone."""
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
        features = self._frozen_features(screen, np.arange(len(screen)))
        features /= feature_scale(features)
        return features

    def fit(self, screen: Screen, part: np.ndarray, fitting: Fitting) -> None:
        from moa_lightning.models.network.training import fit_classifier  # Lightning is slow to import

        self.classes, self.geometry = (
            sorted(screen.labels[part == "train"].dropna().unique()),
            screen.geometry,
        )
        self.uses_controls = self.recipe.use_controls and bool(screen.design.control)
        if self.recipe.standardise and not self.uses_controls:
            cells = self._cells(screen)
            self._usual = cells.brightness(cells.spread(part == "train", 1024)).mean(axis=0).tolist()
        cells = self._cells(screen)
        torch.manual_seed(fitting.seed)
        classifier = self._build(self.recipe.pretrained)
        fit_classifier(classifier, cells, self.classes, part, fitting)
        if not self.hardware.follows:
            classifier.control[:] = self._origin(classifier, cells)
            if self.probe is not None:
                self._fit_probe(self.probe, cells, part)

    def tune(self, screen: Screen, part: np.ndarray, fitting: Fitting) -> None:
        from moa_lightning.models.network.training import tune_classifier

        assert self.classifier is not None
        lines = screen.metadata["cell_line"]
        own = lines.isin(lines[part == "tune"].unique()).to_numpy()
        cells = self._cells(screen.take(own))
        if self.uses_controls:  # tuning starts from the answers that the line's controls already give
            self.classifier.move_origin(self._origin(self.classifier, cells))
        tune_classifier(self.classifier, cells, self.classes, part[own], fitting)
        self._forget()
        self.classifier.control[:] = self._origin(self.classifier, cells)

    def predict(self, screen: Screen, rows: np.ndarray | None = None) -> Prediction:
        rows = np.arange(len(screen)) if rows is None else rows
        if self.classifier is None:
            return Prediction(np.zeros((len(rows), 0), np.float32), self._frozen_features(screen, rows))
        cells = self._cells(screen)
        logits, embeddings = self._classify(self.classifier, cells, rows)
        if self.probe is None:
            return Prediction(logits, embeddings)
        frozen = self._centred(self.probe, cells, rows)
        logits += frozen @ self.probe.weight.numpy().T + self.probe.bias.numpy()
        frozen *= (embeddings.shape[1] / len(self.probe.projection)) ** 0.5  # the two halves weigh alike
        return Prediction(logits, np.hstack([embeddings, frozen]))

    def explain(self, screen: Screen, rows: np.ndarray) -> Explanation:
        assert self.geometry is not None and self.classifier is not None
        logits, truth = (
            self.predict(screen, rows).logits,
            pd.Index(self.classes).get_indexer(screen.labels.iloc[rows]),
        )
        embedder, images = self._embedder(self.classifier), self._cells(screen).images(rows)
        importance, maps = channels_and_maps(
            embedder, self.classifier.linear()[1].detach(), images, logits, truth
        )
        return Explanation(pd.DataFrame({"feature": self.geometry.channels, "importance": importance}), maps)

    def save(self, folder: Path) -> dict[str, Any]:
        assert self.geometry is not None
        weights = {name: values.contiguous() for name, values in self._parts().state_dict().items()}
        (folder / FILE).write_bytes(save(weights))
        fitted = {"classes": self.classes, "uses_controls": self.uses_controls, "brightness": self._usual}
        return {"recipe": asdict(self.recipe), "geometry": asdict(self.geometry), **fitted}

    @classmethod
    def load(cls, folder: Path, saved: dict[str, Any]) -> Self:
        model = cls.from_config(saved["recipe"])
        model.classes, model.uses_controls = saved["classes"], saved["uses_controls"]
        model._usual, model.geometry = saved["brightness"], Geometry.from_json(saved["geometry"])
        model._build(pretrained=False)
        try:
            model._parts().load_state_dict(load_file(folder / FILE))
        except (OSError, SafetensorError, RuntimeError) as error:
            raise UserError(
                f"{folder / FILE} is missing or damaged. Copy the run again, or train anew."
            ) from error
        return model

    def _build(self, pretrained: bool) -> Classifier:
        self._forget()
        self.classifier = Classifier(*self._shape(), pretrained)
        self.probe = (
            Probe(*self._shape(), pretrained) if self.recipe.pretrained and self.recipe.probe else None
        )
        return self.classifier

    def _shape(self) -> tuple[Recipe, int, tuple[int, int], int]:
        assert self.geometry is not None
        return (
            self.recipe,
            len(self.geometry.channels),
            self.recipe.input_size(self.geometry.size),
            len(self.classes),
        )

    def _parts(self) -> nn.Module:
        parts = {"classifier": self.classifier, "probe": self.probe}
        return nn.ModuleDict({name: part for name, part in parts.items() if part is not None})

    def _cells(self, screen: Screen, with_controls: bool | None = None) -> Cells:
        store = self.view(screen).geometry
        assert self.geometry is not None and store is not None
        intake = Intake(self.recipe, Match.between(store, self.geometry, screen.name))
        cells = Cells(
            screen, intake, self.hardware, self.uses_controls if with_controls is None else with_controls
        )
        cells.refer(self._usual, self._known["brightness"])
        return cells

    def _classify(
        self, classifier: Classifier, cells: Cells, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each cell is classified as if its plate's controls lay where those of training did."""
        spread, weight, bias = (values.detach().numpy() for values in classifier.linear())
        embeddings = self._centred(classifier, cells, rows)
        return embeddings @ weight.T + (weight @ classifier.control.numpy() + bias), embeddings / spread

    def _fit_probe(self, probe: Probe, cells: Cells, part: np.ndarray) -> None:
        assert self.classifier is not None
        classes = pd.Index(self.classes).get_indexer(cells.screen.labels)
        each = [(part == "train") & (classes == number) for number in range(len(self.classes))]
        rows = np.concatenate([cells.spread(own, max(PROBE_CELLS // len(each), 16)) for own in each])
        probe.fit_projection(self._features.of(self._embedder(probe), cells, rows))
        probe.control[:] = self._origin(probe, cells)
        trained = self._classify(self.classifier, cells, rows[:: -(-len(rows) // 512)])[0]
        probe.fit_discriminant(
            self._centred(probe, cells, rows), classes[rows], self.recipe.probe * logit_spread(trained)
        )

    def _frozen_features(self, screen: Screen, rows: np.ndarray) -> np.ndarray:
        if self.probe is None:
            self.geometry = self.geometry or self.view(screen).geometry
            torch.manual_seed(0)
            self.probe = Probe(*self._shape(), self.recipe.pretrained)
        cells = self._cells(screen, with_controls=self.uses_controls and bool(screen.is_control.any()))
        embed = partial(self._features.of, self._embedder(self.probe))
        return (
            embed(cells, rows)
            if cells.controls is None
            else cells.centred(embed, rows, self._known["features"])
        )

    def _centred(self, part: Classifier | Probe, cells: Cells, rows: np.ndarray) -> np.ndarray:
        if cells.controls is None:
            return self._embed(part)(cells, rows) - part.control.numpy()
        return cells.centred(self._embed(part), rows, self._known[part])

    def _origin(self, part: Classifier | Probe, cells: Cells) -> torch.Tensor:
        return torch.from_numpy(cells.origin(self._embed(part), len(part.control), self._known[part]))

    def _embed(self, part: Classifier | Probe) -> Embed:
        embedder = self._embedder(part)
        return partial(self._features.projected, part, embedder) if isinstance(part, Probe) else embedder

    def _embedder(self, part: Classifier | Probe) -> Embedder:
        if part not in self._embedders:
            self._embedders[part] = Embedder(part.backbone, self.hardware, by_channel=isinstance(part, Probe))
        return self._embedders[part]

    def _forget(self) -> None:
        """Drop all that was worked out from the weights."""
        self._embedders: dict[nn.Module, Embedder] = {}
        self._known: dict[object, Summaries] = defaultdict(dict)
