"""Stage D: score every cell, and rank wells and perturbations for each class."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from moa_lightning.discovery.classifier import CellModel
from moa_lightning.discovery.classify import TEST, Classification, in_threads
from moa_lightning.discovery.explore import Exploration
from moa_lightning.discovery.hits import count_variance, simes
from moa_lightning.discovery.layout import is_library, is_treated, reagent_columns
from moa_lightning.discovery.members import AGREES, by_chance, correlation
from moa_lightning.discovery.null import upper_tail
from moa_lightning.discovery.reference import FEWEST_REAGENTS, Choice
from moa_lightning.discovery.relative import RelativeCells
from moa_lightning.discovery.settings import Settings
from moa_lightning.evaluation.activity import q_values
from moa_lightning.evaluation.voting import group_means
from moa_lightning.features.normalise import MAD_TO_SD
from moa_lightning.screen.screen import Screen, first_rows, group_codes

BATCH = 300_000  # values scored at once: they stay in the processor's cache
MEDIAN_ERROR = 1.2533  # a median's standard error over a mean's
SUREST = 1e-6  # a probability nearer 0 or 1 says no more


@dataclass(frozen=True)
class WellScores:
    """Wells × classes; NaN for a well that is toxic or has no cells."""

    median: np.ndarray
    error: np.ndarray
    share: np.ndarray  # of its cells, those for which the class is the most probable
    odds: (
        np.ndarray
    )  # the mean of its cells' log odds, which is what is tested: medians tie, and miss minorities
    cells: np.ndarray  # for each well


@dataclass(frozen=True)
class Ranking:
    table: pd.DataFrame  # a row for each class and perturbation, from the wells that taught nothing
    wells: WellScores
    well_p: np.ndarray  # wells × classes


def score_wells(cells: RelativeCells, classification: Classification) -> WellScores:
    """A well that taught one model is scored by another."""
    shape = (len(cells.usable), len(classification.classes))
    median, error, share, odds = np.full((4, *shape), np.nan)
    scores = WellScores(median, error, share, odds, np.zeros(shape[0], int))

    def score_batch(model: CellModel, batch: dict[int, np.ndarray]) -> None:
        found = model.probabilities(np.concatenate(list(batch.values())))
        ends = np.cumsum([len(values) for values in batch.values()])
        for well, own in zip(batch, np.split(found, ends[:-1], axis=1), strict=True):
            ranked, n = np.sort(own), own.shape[1]
            scores.median[well] = (ranked[:, (n - 1) // 2] + ranked[:, n // 2]) / 2
            scores.error[well] = MEDIAN_ERROR * own.std(1) / np.sqrt(n - 1) if n > 1 else np.nan
            scores.share[well], scores.cells[well] = (own == own.max(0)).mean(1), n
            ranked.clip(SUREST, 1 - SUREST, out=ranked)
            scores.odds[well] = np.log(ranked / (1 - ranked)).mean(1)

    in_threads(score_batch, _batches(cells, classification))
    return scores


def rank(
    exploration: Exploration,
    classification: Classification,
    scores: WellScores,
    settings: Settings | None = None,
) -> Ranking:
    """A perturbation is shown by its strongest treatment; `p` allows for all. `q` is within a class."""
    settings, wells, tables = settings or Settings(), exploration.screen, []
    well_p, taught = np.full(scores.odds.shape, np.nan), classification.part >= 0
    counts = exploration.wells["relative_count"].to_numpy(float)
    for name, choice in exploration.references.items():
        rows = np.flatnonzero((scores.cells > 0) & (wells.metadata["cell_line"] == name).to_numpy())
        line = wells.take(rows)
        reference = choice.wells(line) & (line.is_control | ~taught[rows])
        if reference.sum() < 4:
            continue
        for number, label in list(enumerate(classification.classes))[1:]:
            own = scores.odds[rows, number], scores.median[rows, number]
            table, well_p[rows, number] = _rank_line(
                line, *own, counts[rows], reference, taught[rows], choice
            )
            tables.append(table.assign(**{"class": label}))
    name = wells.design.perturbation
    columns = ["class", name, "score", "p", "q", "hit", "wells", "reagents", "reagents_agreeing"]
    columns += ["cell_line", "concentration"]
    if not any(map(len, tables)):
        return Ranking(pd.DataFrame(columns=columns).astype({"p": float, "hit": bool}), scores, well_p)
    table = pd.concat([own for own in tables if len(own)], ignore_index=True)
    table["whole"] = simes(table["p"], [table["class"], table[name]])
    table = table.sort_values(
        ["class", "whole", "p", "score"], ascending=[True, True, True, False], kind="stable"
    )
    table = table.drop_duplicates(["class", name], ignore_index=True).assign(p=lambda own: own["whole"])
    table["q"] = table.groupby("class")["p"].transform(q_values)
    table["hit"] = (table["q"] < settings.fdr) & (
        table["reagents_agreeing"] >= table["reagents"].clip(upper=2)
    )
    return Ranking(table[columns], scores, well_p)


def _batches(cells: RelativeCells, classification: Classification) -> Iterator[tuple]:
    part = np.maximum(classification.part, TEST)
    for number, model in enumerate(classification.models):
        batch, size = {}, 0
        for well in np.flatnonzero(cells.usable & (part == number)).tolist():
            batch[well] = cells.complete(cells.values(well))
            size += batch[well].size
            if size >= BATCH:
                yield model, batch
                batch, size = {}, 0
        if batch:
            yield model, batch


def _rank_line(
    wells: Screen,
    odds: np.ndarray,
    medians: np.ndarray,
    counts: np.ndarray,
    reference: np.ndarray,
    taught: np.ndarray,
    choice: Choice,
) -> tuple[pd.DataFrame, np.ndarray]:
    """For one class: the mean over reagents of the mean over replicates, against what the reference gives."""
    offsets = odds - np.median(odds[reference])
    variance = count_variance(offsets**2, counts, reference)
    scaled = offsets / np.sqrt(variance)
    noise = scaled[reference]
    replicate = group_codes(wells.metadata, reagent_columns(wells.design))
    samples = reference & ~wells.is_control
    own = pd.factorize(replicate[samples])[0]
    unseen = _turned(scaled[samples], own) * np.sqrt(np.bincount(own))
    well_p = upper_tail(scaled, noise, with_hits=choice.with_hits, unseen=unseen)
    rows = is_treated(wells) & ~taught
    if not rows.any():
        return pd.DataFrame(), well_p

    # Replicates share their reagent's side effects and often their place: that does not average out.
    alike = replicate if choice.with_hits else group_codes(wells.metadata, ["well"])
    paired = samples if choice.with_hits else reference
    shared = correlation(scaled[paired, None], alike[paired])
    reagent = pd.factorize(replicate[rows])[0]
    n_wells, names = np.bincount(reagent), wells.metadata[rows].iloc[first_rows(reagent)]
    mean = group_means(offsets[rows], reagent)
    variance = shared + (group_means(variance[rows], reagent) - shared).clip(0.05) / n_wells
    least = AGREES * MAD_TO_SD * np.median(np.abs(noise))
    replicated = np.bincount(reagent, scaled[rows] > least / 2) >= n_wells.clip(max=2)
    agrees = (mean > least * np.sqrt(variance)) & replicated

    treatment = group_codes(names, wells.design.treatment)
    n, first = np.bincount(treatment), first_rows(treatment)
    # The reference's centre is itself uncertain, and alike for all wells.
    error = np.sqrt(group_means(variance, treatment) / n + MEDIAN_ERROR**2 / reference.sum())
    scaled = group_means(mean, treatment) / error
    library = is_library(wells)[rows][first_rows(reagent)][first]
    if choice.with_hits and library.sum() >= FEWEST_REAGENTS:
        noise, unseen = scaled[library], (_turned(offsets[rows], treatment[reagent]) / error)[library]
    table = names[wells.design.treatment].iloc[first]
    return table.assign(
        score=group_means(group_means(medians[rows], reagent), treatment),
        p=upper_tail(scaled, noise, with_hits=choice.with_hits, unseen=unseen),
        wells=np.bincount(treatment, n_wells).astype(int),
        reagents=n,
        reagents_agreeing=np.bincount(treatment, agrees).astype(int),
    ), well_p


def _turned(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return np.sqrt(by_chance(values[:, None], codes)) if len(codes) else values
