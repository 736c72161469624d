"""The model of stage C: a scikit-learn classifier, and what is fitted ahead of it."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from scipy import stats
from scipy.special import softmax
from sklearn.model_selection import ParameterSampler

from moa_lightning.discovery.factors import fit_reduction
from moa_lightning.discovery.preprocess import CORRELATED, soften
from moa_lightning.discovery.settings import NO_NETWORK
from moa_lightning.errors import UserError
from moa_lightning.features.normalise import spread
from moa_lightning.features.select import DropCorrelated, DropUninformative
from moa_lightning.models import catalogue
from moa_lightning.models.estimator import Estimator
from moa_lightning.models.recipes import make_model

SEARCHED: dict[str, dict[str, Any]] = {
    "RandomForestClassifier": {"max_features": stats.uniform(0.05, 0.45)},
    "SVC": {"C": stats.loguniform(0.3, 100), "gamma": stats.loguniform(0.001, 0.2)},
    "MLPClassifier": {"hidden_layer_sizes": [[20], [32], [64]], "alpha": stats.loguniform(0.01, 1)},
    "LogisticRegression": {"C": stats.loguniform(0.01, 100)},
    "HistGradientBoostingClassifier": {"learning_rate": stats.loguniform(0.03, 0.3)},
}
STEPS = 500  # of a network's optimiser, however many rows there are
MOST_ROWS = 4000  # to measure spreads and correlations on
ALIKE = 0.2  # a feature whose distribution differs between classes at no smaller a p is dropped


def classifier_of(model: str | Mapping[str, Any]) -> dict[str, Any]:
    """The settings of a feature model's classifier, checked."""
    if not isinstance(model, str):
        catalogue.build_classifier(model)
        return dict(model)
    if not isinstance(built := make_model(model), Estimator):
        raise UserError(NO_NETWORK)
    return built.recipe.classifier


def candidates(settings: Mapping[str, Any], n: int, seed: int) -> list[dict[str, Any]]:
    """The model's own settings, then random draws: `n` in all."""
    space = SEARCHED.get(settings["type"])
    draws = ParameterSampler(space, n - 1, random_state=seed) if space and n > 1 else []
    plain = [{key: np.asarray(value).tolist() for key, value in draw.items()} for draw in draws]
    return [dict(settings) | draw for draw in [{}, *plain]]


class Inputs:
    """From values relative to the plate to what a classifier sees. Fitted on training rows only."""

    def __init__(self, kind: str, components: int | None, seed: int) -> None:
        self.kind, self.components, self.seed = kind, components, seed

    def fit(self, values: np.ndarray, classes: np.ndarray) -> Self:
        some = values[np.random.default_rng(self.seed).permutation(len(values))[:MOST_ROWS]]
        useful = np.flatnonzero(DropUninformative().fit(some).get_support())
        useful = useful[DropCorrelated(CORRELATED).fit(some[:, useful]).get_support()]
        differs = np.array([_differs(values[:, at], classes) for at in useful], bool)
        self.kept = useful[differs] if differs.any() else useful
        self.factor = 1 / np.nan_to_num(spread(some[:, self.kept]), nan=1.0)
        # No spots, so no spot intensity: that a value is missing can be the phenotype.
        absent = np.isnan(some).mean(0)
        self.flagged = np.flatnonzero((absent > 0.001) & (absent < 1))
        self.reduction = None
        if self.kind != "features":
            self.reduction = fit_reduction(self.transform(some), self.kind, self.components, self.seed)
        return self

    def transform(self, values: np.ndarray) -> np.ndarray:
        z = values if len(self.kept) == values.shape[1] else values.take(self.kept, axis=1)
        z = soften(z * self.factor)
        z[np.isnan(z)] = 0
        if len(self.flagged):
            z = np.hstack([z, np.isnan(values[:, self.flagged])])
        return z if self.reduction is None else self.reduction.transform(z).astype(np.float32)


class CellModel:
    def __init__(self, inputs: Inputs, settings: Mapping[str, Any], n_classes: int) -> None:
        self.inputs, self.settings, self.n_classes = inputs, dict(settings), n_classes

    def fit(self, values: np.ndarray, classes: np.ndarray) -> Self:
        settings = _schedule(len(values)) | self.settings if self.is_network else self.settings
        classifier = catalogue.build_classifier(settings, self.inputs.seed)
        self.classifier = catalogue.fit_balanced(classifier, self.inputs.transform(values), classes)
        self.seen = np.unique(classes)
        return self

    @property
    def is_network(self) -> bool:
        return self.settings["type"] == "MLPClassifier"

    def probabilities(self, values: np.ndarray) -> np.ndarray:
        """Classes × rows, since sums and sorts along a short last axis are slow."""
        logits = catalogue.class_logits(self.classifier, self.inputs.transform(values))
        found = np.zeros((self.n_classes, len(values)), np.float32)
        found[self.seen] = softmax(np.ascontiguousarray(logits.T), axis=0)
        return found


def _schedule(rows: int) -> dict[str, Any]:
    """scikit-learn's 200 epochs of 50,000 cells take a minute, and end by learning the wells' quirks."""
    batch = min(256, rows)
    epochs = max(3, min(200, STEPS * batch // rows))
    decay = min(1.0, 5 * batch / rows)  # it is charged for each batch, so this is the same prior at any size
    return {"batch_size": batch, "max_iter": epochs, "learning_rate_init": 0.003, "alpha": decay}


def _differs(values: np.ndarray, classes: np.ndarray) -> bool:
    """A chi-square test of class against quantile."""
    present = ~np.isnan(values)
    values, classes, n = values[present], classes[present], classes.max() + 1
    bins = int(np.clip(len(values) // (25 * n), 3, 10))
    edges = np.quantile(values[:MOST_ROWS], np.arange(1, bins) / bins)
    place = sum(((values > edge).astype(np.int8) + (values >= edge) for edge in edges), np.int8(0))
    counts = np.bincount(classes * 2 * bins + place, minlength=n * 2 * bins).reshape(n, -1)
    counts = counts[counts.any(1)][:, counts.any(0)]
    return bool(stats.chi2_contingency(counts).pvalue < ALIKE)
