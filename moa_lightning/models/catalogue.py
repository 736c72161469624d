"""The closed list of types that an estimator's settings, or its saved file, may name."""

import sys
import warnings
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, BadZipFile

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.validation import has_fit_parameter

from moa_lightning.errors import UserError, listing, not_among
from moa_lightning.features.normalise import ControlRatio, ControlZScore, LogScale
from moa_lightning.features.select import DropCorrelated, DropUninformative
from moa_lightning.features.sphere import DampWithinCompound, Sphere
from moa_lightning.models.nearest import NearestProfile

OURS = [
    ControlRatio,
    ControlZScore,
    DampWithinCompound,
    LogScale,
    DropCorrelated,
    DropUninformative,
    NearestProfile,
    Sphere,
]
MODULES = {
    ClassifierMixin: [
        "linear_model",
        "discriminant_analysis",
        "ensemble",
        "naive_bayes",
        "neighbors",
        "neural_network",
        "svm",
        "tree",
    ],
    TransformerMixin: ["preprocessing", "decomposition", "impute", "kernel_approximation"],
}
# Parts of those estimators, which skops does not trust unasked.
INTERNALS = [
    "numpy.dtype",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
    "sklearn.tree._tree.Tree",
]
INTERRUPTED = "Training interrupted"
LEAST_PROBABILITY = 1e-3  # a class that no tree or neighbour voted for is unlikely, not impossible


def build_classifier(settings: Mapping[str, Any], seed: int = 0) -> Any:
    """`{"type": "RandomForestClassifier", "n_estimators": 128}`, unfitted."""
    arguments = dict(settings)
    return _build(arguments.pop("type", None), arguments, ClassifierMixin, seed)


def build_steps(settings: Mapping[str, Mapping[str, Any] | None], seed: int = 0) -> list[Any]:
    """`{"PCA": {"n_components": 20}, "Normalizer": {}}`, in that order. A step set to None is left out."""
    return [
        _build(name, arguments, TransformerMixin, seed)
        for name, arguments in settings.items()
        if arguments is not None
    ]


def fit_balanced(classifier: Any, values: np.ndarray, labels: np.ndarray, weigh: bool = True) -> Any:
    """Fit with every class weighing the same, where the classifier takes weights."""
    weigh = weigh and has_fit_parameter(classifier, "sample_weight")
    weights = {"sample_weight": compute_sample_weight("balanced", labels)} if weigh else {}
    with warnings.catch_warnings():
        # scikit-learn's network catches Ctrl-C, and comes back half trained with only this warning.
        warnings.filterwarnings("error", INTERRUPTED)
        try:
            return classifier.fit(values, labels, **weights)
        except UserWarning as warning:
            if str(warning).startswith(INTERRUPTED):
                raise KeyboardInterrupt from warning
            raise


def class_logits(classifier: Any, values: np.ndarray) -> np.ndarray:
    """Rows × classes, for any classifier of the list."""
    if not hasattr(classifier, "decision_function"):
        return np.log(classifier.predict_proba(values) + LEAST_PROBABILITY)
    scores = classifier.decision_function(values)
    return np.column_stack([-scores, scores]) / 2 if scores.ndim == 1 else scores


def save_fitted(fitted: Any, path: Path) -> None:
    _skops().dump(fitted, path, compression=ZIP_DEFLATED, compresslevel=1)


def load_fitted(path: Path) -> Any:
    skops = _skops()
    trusted = [*INTERNALS, *(f"{kind.__module__}.{kind.__name__}" for kind in OURS)]
    try:
        foreign = set(skops.get_untrusted_types(file=path)) - set(trusted)
        if not foreign:
            return skops.load(path, trusted=trusted)
    except (OSError, BadZipFile, KeyError, ValueError, TypeError, AttributeError, ImportError) as error:
        raise UserError(
            f"{path} cannot be read ({error}). Copy the whole run again, or train anew."
        ) from error
    raise UserError(f"{path} holds types that no model of ours has, and is not loaded: {listing(foreign)}.")


def _skops() -> Any:
    """On import, skops walks through all of scikit-learn, whose adapter for torch would load that too."""
    adapter = "sklearn.externals.array_api_compat.torch"
    if adapter in sys.modules:
        return import_module("skops.io")
    sys.modules[adapter] = None  # type: ignore[assignment]
    try:
        return import_module("skops.io")
    finally:
        del sys.modules[adapter]


def _build(name: str | None, arguments: Mapping[str, Any], role: type, seed: int) -> Any:
    known: dict[str | None, Any] = {}
    for candidate in _candidates(role):
        if (
            isinstance(candidate, type)
            and issubclass(candidate, role)
            and issubclass(candidate, BaseEstimator)
        ):
            known[candidate.__name__] = candidate
            if candidate.__name__ == name:
                break
    else:
        what = "a classifier" if role is ClassifierMixin else "a step"
        raise not_among("type", name, f"{what} that a model may use", known)
    settable = known[name]._get_param_names()
    for key in arguments:
        if key not in settable:
            raise not_among("setting", key, f"one of {name}", settable)
    seeded = {"random_state": seed} if "random_state" in settable else {}
    try:
        built = known[name](**seeded | dict(arguments))
        if hasattr(built, "_parameter_constraints"):
            built._validate_params()
    except (TypeError, ValueError) as error:
        raise UserError(f"The settings of {name} are wrong: {error}") from error
    return built


def _candidates(role: type) -> Any:
    yield from OURS
    for name in MODULES[role]:
        yield from vars(import_module(f"sklearn.{name}")).values()
