"""A scikit-learn model on features, behind the model interface."""

import logging
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from moa_lightning.errors import UserError, listing, not_among
from moa_lightning.features.normalise import ControlRatio, ControlZScore, ScreenTransformer, finite
from moa_lightning.features.reference import rows_by_group
from moa_lightning.features.select import DropUninformative
from moa_lightning.features.sphere import Sphere
from moa_lightning.models import catalogue
from moa_lightning.models.importance import permutation_importance
from moa_lightning.models.interface import Explanation, Fitting, Prediction
from moa_lightning.screen.aggregate import LEVELS, aggregate
from moa_lightning.screen.screen import Level, Screen

log = logging.getLogger(__name__)

FILE = "estimator.skops"


@dataclass(frozen=True)
class Recipe:
    """What an estimator's YAML file holds."""

    name: str
    classifier: dict[str, Any]
    profile: dict[str, Any] = field(default_factory=dict)  # steps that see no labels, and give embeddings
    steps: dict[str, Any] = field(default_factory=dict)  # steps between the embeddings and the classifier
    level: Level = "image"
    pooling: Literal["vote", "mean"] = "mean"
    balance: Literal["weights", "undersample", "none"] = "weights"
    drop_bad_images: bool = False
    skip_inactive: bool = True  # leave a compound's idle low doses out of training

    def __post_init__(self) -> None:
        allowed: dict[str, list[Any]] = {
            "level": list(LEVELS),
            "pooling": ["vote", "mean"],
            "balance": ["weights", "undersample", "none"],
            "drop_bad_images": [True, False],
            "skip_inactive": [True, False],
        }
        for key, choices in allowed.items():
            if getattr(self, key) not in choices:
                raise not_among(f"model.{key}", getattr(self, key), "a choice of that setting", choices)


class Estimator:
    kind = "estimator"
    refit = True  # a fit is cheap and picks nothing, so it is worth repeating with the validation rows

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.name = recipe.name
        self.pooling = recipe.pooling
        self.skips_inactive = recipe.skip_inactive
        self.classes: list[str] = []
        self.features: list[str] = []
        self._build(seed=0)  # a mistake in the settings shows before any data is read
        self.uses_controls = self._refers_to_controls = any(
            isinstance(step, ControlRatio | ControlZScore | Sphere) for step in self._profile
        )

    @classmethod
    def from_config(cls, settings: dict[str, Any]) -> Self:
        known = [setting.name for setting in fields(Recipe)]
        for key in settings.keys() - known:
            raise not_among("setting", key, "one of a feature model", known)
        return cls(Recipe(**settings))

    def use(self, trainer: dict[str, Any]) -> None:
        """It runs on the CPU, whatever the trainer."""

    def view(self, screen: Screen) -> Screen:
        if screen.features is None:
            from moa_lightning.prepare.measure import measured  # slow to import, and tables never need it

            screen = measured(screen)
        if self.recipe.drop_bad_images and "bad_image" in screen.metadata:
            bad = screen.metadata["bad_image"].astype("boolean").to_numpy(bool, na_value=False)
            if bad.all():
                raise UserError(
                    f"Every image of {screen.name} is marked bad. Use model.drop_bad_images=false."
                )
            if bad.any():
                log.info(f"Left out {bad.sum():,} {screen.level}s marked as out of focus or saturated.")
                screen = screen.take(~bad)
        if LEVELS.index(screen.level) < LEVELS.index(self.recipe.level):
            screen = aggregate(screen, self.recipe.level)
        return screen

    def fit(self, screen: Screen, part: np.ndarray, fitting: Fitting) -> None:
        taught = np.isin(part, ["train", "tune"])
        lines = screen.metadata["cell_line"]
        used = taught | ((part == "reference") & screen.is_control & lines.isin(lines[taught]).to_numpy())
        screen, taught = screen.take(used), taught[used]
        labels = screen.labels
        rows = np.flatnonzero(taught & labels.notna().to_numpy())
        self.classes = sorted(labels.iloc[rows].unique())
        if len(self.classes) < 2:
            raise UserError(
                f"Training needs two classes, but {screen.design.label} has: {listing(self.classes)}. "
                "Check data.label=, or count the controls as a class (data.control_as_class=true)."
            )
        self._build(fitting.seed)
        values = self._fit_profile(screen)
        assert screen.features is not None
        if len(idle := screen.features.columns.difference(self.features, sort=False)):
            log.info(f"Features left out as constant or missing in training: {listing(idle, 12)}.")
        codes = pd.Categorical(labels, self.classes).codes
        if self.recipe.balance == "undersample":
            rows = _undersample(rows, codes[rows], fitting.seed)
        values = values[rows]
        for step in self._steps:
            values = step.fit_transform(values, codes[rows])
        catalogue.fit_balanced(self._classifier, values, codes[rows], self.recipe.balance == "weights")

    def tune(self, screen: Screen, part: np.ndarray, fitting: Fitting) -> None:
        """Fit again, on the old rows and the new line's together."""
        classes, labels = self.classes, screen.labels
        lacking = sorted(set(classes) - set(labels[np.isin(part, ["train", "tune"])].dropna()))
        if lacking:
            raise UserError(
                f"A feature model is tuned by fitting it again, and {screen.name} has no training rows of "
                f"{listing(lacking)}. Give data.path= the data that it was trained on as well."
            )
        kept = (labels.isin(classes) | labels.isna()).to_numpy(bool)
        self.fit(screen, np.where(kept, part, "reference"), fitting)

    def profiles(self, screen: Screen) -> np.ndarray:
        return type(self)(self.recipe)._fit_profile(screen)

    def predict(self, screen: Screen, rows: np.ndarray | None = None) -> Prediction:
        embeddings = self._embed(screen, rows)
        return Prediction(self._logits(embeddings), embeddings)

    def explain(self, screen: Screen, rows: np.ndarray) -> Explanation:
        """Sphering is zero-phase, so each dimension of an embedding still stands for its own feature."""
        names = np.array(self.features, dtype=object)
        for step in self._profile:
            names = step.get_feature_names_out(names)
        if not self._steps and hasattr(self._classifier, "feature_importances_"):
            importance = self._classifier.feature_importances_
        else:
            rows = rows[screen.labels.iloc[rows].isin(self.classes).to_numpy()]
            if not len(rows):
                return Explanation()
            truth = pd.Categorical(screen.labels.iloc[rows], self.classes).codes
            importance = permutation_importance(self._logits, self._embed(screen, rows), truth)
        table = pd.DataFrame({"feature": names, "importance": importance})
        return Explanation(table.sort_values("importance", ascending=False, ignore_index=True))

    def save(self, folder: Path) -> dict[str, Any]:
        folder.mkdir(parents=True, exist_ok=True)
        catalogue.save_fitted([self._profile, self._steps, self._classifier], folder / FILE)
        fitted = {"classes": self.classes, "features": self.features, "uses_controls": self.uses_controls}
        return {"recipe": asdict(self.recipe), **fitted}

    @classmethod
    def load(cls, folder: Path, saved: dict[str, Any]) -> Self:
        model = cls.from_config(saved["recipe"])
        model.classes, model.features = saved["classes"], saved["features"]
        model.uses_controls = saved["uses_controls"]
        model._profile, model._steps, model._classifier = catalogue.load_fitted(folder / FILE)
        return model

    def _build(self, seed: int) -> None:
        self._profile = catalogue.build_steps(self.recipe.profile, seed)
        self._steps = catalogue.build_steps(self.recipe.steps, seed)
        if any(isinstance(step, ScreenTransformer) for step in self._steps):
            raise UserError(
                "A step that needs plates or compounds belongs under model.profile, not model.steps."
            )
        self._classifier = catalogue.build_classifier(self.recipe.classifier, seed)

    def _fit_profile(self, screen: Screen) -> np.ndarray:
        self.features = _usable_features(screen)
        self.uses_controls = self._refers_to_controls and bool(screen.design.control)
        values = self._values(screen)
        screen = replace(screen, features=pd.DataFrame(values, columns=self.features, copy=False))
        for step in self._profile:
            values = step.fit_transform(values, **_context(step, screen))
        return values.astype(np.float32, copy=False)

    def _embed(self, screen: Screen, rows: np.ndarray | None) -> np.ndarray:
        rows = np.arange(len(screen)) if rows is None else rows
        lines = screen.metadata["cell_line"]
        needed = screen.is_control & lines.isin(lines.iloc[rows].unique()).to_numpy() & self.uses_controls
        needed[rows] = True
        screen = screen.take(needed)
        values = self._values(screen)
        self._warn_of_blanks(values, screen)
        screen = replace(screen, features=pd.DataFrame(values, columns=self.features, copy=False))
        for step in self._profile:
            values = step.transform(values, **_context(step, screen))
        return values[np.cumsum(needed)[rows] - 1].astype(np.float32, copy=False)

    def _values(self, screen: Screen) -> np.ndarray:
        assert screen.features is not None
        missing = [name for name in self.features if name not in screen.features]
        if missing:
            raise UserError(
                f"{screen.name} lacks {len(missing)} of the {len(self.features)} features that the model was "
                f"trained on: {listing(missing, 8)}. Measure it the same way, or train on those that it has."
            )
        return finite(screen.features[self.features].to_numpy())

    def _warn_of_blanks(self, values: np.ndarray, screen: Screen) -> None:
        if np.isnan(values).any():
            blank = pd.DataFrame(np.isnan(values), columns=self.features)
            blank = blank.groupby(screen.metadata["plate"].to_numpy()).all()
            if blank.any(axis=None):
                log.warning(
                    f"Plate {listing(blank.index[blank.any(axis=1)], 5)} has no values at all of "
                    f"{listing(blank.columns[blank.any()], 5)}. They are taken to be like the controls'."
                )

    def _logits(self, embeddings: np.ndarray) -> np.ndarray:
        for step in self._steps:
            embeddings = step.transform(embeddings)
        return catalogue.class_logits(self._classifier, embeddings).astype(np.float32)


def _usable_features(screen: Screen) -> list[str]:
    assert screen.features is not None
    usable = DropUninformative().fit(finite(screen.features.to_numpy())).get_support()
    if not usable.any():
        raise UserError(f"No feature of {screen.name} varies among the training rows. Check data.path=.")
    return list(screen.features.columns[usable])


def _context(step: Any, screen: Screen) -> dict[str, Screen]:
    return {"screen": screen} if isinstance(step, ScreenTransformer) else {}


def _undersample(rows: np.ndarray, codes: np.ndarray, seed: int) -> np.ndarray:
    """As many rows of each class as the rarest has."""
    random, fewest = np.random.default_rng(seed), np.bincount(codes).min()
    return np.sort(
        np.concatenate([random.choice(rows[own], fewest, replace=False) for own in rows_by_group(codes)])
    )
