"""Stage C: train on the labelled wells, and test on wells that the model has not seen."""

import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from moa_lightning.discovery.classifier import CellModel, Inputs, candidates, classifier_of
from moa_lightning.discovery.labelling import Labelling
from moa_lightning.discovery.relative import RelativeCells
from moa_lightning.discovery.settings import Settings
from moa_lightning.evaluation.metrics import score
from moa_lightning.evaluation.voting import group_means
from moa_lightning.models.importance import permutation_importance

TEST, FOLDS = 0, (1, 2, 3, 4)  # a fifth of the wells each
DEALING = np.array([1, 2, TEST, 3, 4])  # a class of two wells has both for training


@dataclass(frozen=True)
class Classification:
    classes: list[str]  # the negative class first
    part: np.ndarray  # for each well: TEST, its fold, or -1 if it has no label
    models: list[CellModel]  # by part, each fitted without it; the first scores the unlabelled wells too
    scores: dict[str, dict[str, Any]]  # on the test wells, by level
    confusion: pd.DataFrame
    search: pd.DataFrame
    importance: pd.DataFrame
    rows: dict[str, int]  # sampled, by class
    seconds: float


def classify(
    cells: RelativeCells,
    labelling: Labelling,
    settings: Settings | None = None,
    model: str | Mapping[str, Any] = "mlp",
) -> Classification:
    """`model` is a feature model's name, or a section like the `classifier` of its YAML file."""
    settings, start, names = settings or Settings(), time.perf_counter(), labelling.classes
    part = split_wells(labelling.counts, settings.seed)
    values, classes, wells = _sample(cells, labelling, settings)
    taught = {held: (part[wells] != TEST) & (part[wells] != held) for held in (TEST, *FOLDS)}
    folds = [fold for fold in FOLDS if (part[wells] == fold).any()]

    def fit_inputs(held: int) -> Inputs:
        inputs = Inputs(settings.inputs, settings.components, settings.seed)
        return inputs.fit(values[taught[held]], classes[taught[held]])

    def fit(held: int, tried: dict[str, Any]) -> CellModel:
        return CellModel(inputs[held], tried, len(names)).fit(values[taught[held]], classes[taught[held]])

    def validate(fold: int, tried: dict[str, Any]) -> tuple[CellModel, pd.Series]:
        fitted, rows = fit(fold, tried), part[wells] == fold
        return fitted, pd.Series(fitted.probabilities(values[rows]).argmax(0) == classes[rows], classes[rows])

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # a network stops after a set number of steps
        inputs = {held: fit_inputs(held) for held in (TEST, *folds)}
        tried, accuracies, models = candidates(classifier_of(model), settings.search, settings.seed), [], {}
        for own in tried:
            fitted, right = zip(*in_threads(validate, [(fold, own) for fold in folds]), strict=True)
            accuracies.append(pd.concat(right).groupby(level=0).mean().mean())
            if np.argmax(accuracies) == len(accuracies) - 1:
                models = dict(zip(folds, fitted, strict=True))
        best = int(np.argmax(accuracies))
        final = fit(TEST, tried[best])
    seconds = time.perf_counter() - start

    test = part[wells] == TEST
    scores, confusion = _test(
        final.probabilities(values[test]), classes[test], wells[test], names, cells.level
    )
    search = pd.DataFrame(tried).assign(balanced_accuracy=accuracies, chosen=np.arange(len(tried)) == best)
    return Classification(
        classes=names,
        part=part,
        models=[models.get(held, final) for held in (TEST, *FOLDS)],
        scores=scores,
        confusion=confusion,
        search=search,
        importance=_importance(final, values[test], classes[test], cells.names),
        rows=dict(zip(names, np.bincount(classes).tolist(), strict=True)),
        seconds=seconds,
    )


def split_wells(counts: np.ndarray, seed: int) -> np.ndarray:
    """Deals each class's wells to the parts in turn, the rarest class first. `counts` is wells × classes."""
    random, part = np.random.default_rng(seed), np.full(len(counts), -1)
    for holds in sorted(counts.T > 0, key=np.count_nonzero):
        wells = random.permutation(np.flatnonzero(holds & (part < 0)))
        dealt = np.bincount(part[holds & (part >= 0)], minlength=len(DEALING))[DEALING]
        part[wells] = np.resize(DEALING[np.argsort(dealt, kind="stable")], len(wells))
    return part


def in_threads(function: Callable[..., Any], arguments: Iterable[tuple]) -> list[Any]:
    """One call on each core. `arguments` is drawn a few ahead, by one thread at a time."""
    with threadpool_limits(1):
        return Parallel(-1, backend="threading", batch_size=1)(delayed(function)(*own) for own in arguments)


def _sample(
    cells: RelativeCells, labelling: Labelling, settings: Settings
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Values, classes and wells, shuffled: even numbers of cells from each class and each of its wells."""
    random, counts = np.random.default_rng(settings.seed), labelling.counts
    quota = np.column_stack([_even(own, settings.sample // counts.shape[1]) for own in counts.T])
    values, classes, wells = [], [], []
    for well in np.flatnonzero(quota.any(1)).tolist():
        own, named = cells.values(well), labelling.of_cells(well)
        for number in np.flatnonzero(quota[well]):
            rows = random.permutation(np.flatnonzero(named == number))[: quota[well, number]]
            values.append(cells.complete(own[rows] - cells.offsets[well]))
            classes += [number] * len(values[-1])
            wells += [well] * len(values[-1])
    order = random.permutation(len(classes))
    return np.concatenate(values)[order], np.array(classes)[order], np.array(wells)[order]


def _even(counts: np.ndarray, total: int) -> np.ndarray:
    """The same number from each well, one at least, or all that it has."""
    ranked = np.sort(counts[counts > 0])
    shares = (total - (np.cumsum(ranked) - ranked)) // np.arange(len(ranked), 0, -1)
    return np.minimum(counts, max(1, shares.max()))


def _test(
    probabilities: np.ndarray, classes: np.ndarray, wells: np.ndarray, names: list[str], level: str
) -> tuple[dict[str, dict[str, Any]], pd.DataFrame]:
    well = np.unique(wells, return_inverse=True)[1]
    levels = {level: (classes, probabilities.argmax(0), well)}
    truth = group_means(classes, well)
    if level == "cell" and np.allclose(truth[well], classes):  # a well of several classes has no label
        guess = group_means(probabilities.T, well).argmax(1)
        levels["well"] = (truth.round().astype(int), guess, np.arange(len(truth)))
    scores, tables, named = {}, [], np.array(names, object)
    for name, (label, guess, groups) in levels.items():
        scores[name] = score(pd.Series(named[label]), pd.Series(named[guess]), groups)
        pairs = pd.MultiIndex.from_product([[name], names, names], names=["level", "class", "predicted"])
        counts = np.bincount(label * len(names) + guess, minlength=len(pairs))
        tables.append(pd.Series(counts, pairs).reset_index(name="n"))
    return scores, pd.concat(tables, ignore_index=True)


def _importance(model: CellModel, values: np.ndarray, classes: np.ndarray, names: pd.Index) -> pd.DataFrame:
    falls = permutation_importance(lambda own: np.log(model.probabilities(own).T + 1e-6), values, classes)
    used = np.isin(np.arange(len(names)), [*model.inputs.kept, *model.inputs.flagged])
    table = pd.DataFrame({"feature": names, "importance": falls * used, "used": used})
    return table.sort_values("importance", ascending=False, ignore_index=True, kind="stable")
