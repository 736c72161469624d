"""Testing wells, then reagents from their replicates, then treatments from their reagents."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from moa_lightning.discovery import members
from moa_lightning.discovery.layout import is_library, is_treated, reagent_columns
from moa_lightning.discovery.null import FEWEST_BY_CHANCE, Null, fit_bulk, fit_null
from moa_lightning.discovery.reference import FEWEST_REAGENTS, Choice
from moa_lightning.evaluation.activity import q_values
from moa_lightning.evaluation.voting import group_means
from moa_lightning.screen.screen import Screen, first_rows, group_codes

SUPPORTED = 5  # a well that its replicates agree with is so many times less likely to be a bubble or a hair


@dataclass(frozen=True)
class Tested:
    """Wells, reagents or treatments of one cell line."""

    table: pd.DataFrame  # their names, `distance`, `effect`, `p`, `positive`, and what `_combine` adds
    profiles: np.ndarray
    variance: np.ndarray  # of the profile if nothing has happened, a typical well's being 1
    library: np.ndarray
    null: Null  # of the squared distance over the variance


def judge_wells(
    wells: Screen, space: np.ndarray, counts: np.ndarray, choice: Choice, inactive: np.ndarray
) -> Tested:
    squared = (space.astype(float) ** 2).sum(1)
    reference, controls = choice.wells(wells), wells.is_control
    variance = count_variance(squared, counts, inactive)
    if choice.with_hits:
        variance *= _plate_variance(squared / variance, wells, reference)
    scaled, library = squared / variance, is_library(wells)
    reagent = group_codes(wells.metadata, reagent_columns(wells.design))
    replicated = library & (np.bincount(reagent)[reagent] > 1)
    doubt = np.ones(len(wells))
    if choice.with_hits and replicated.sum() >= FEWEST_REAGENTS:
        others = members.sum_of_others(space, reagent)
        lean = (
            members.along(others, space, space[inactive])
            / np.sqrt(np.maximum(np.bincount(reagent) - 1, 1))[reagent]
        )
        # A well whose replicates point away from it owes its distance to chance, as half of such wells do.
        null = fit_bulk(
            scaled[reference], space[reference], scaled[replicated & (lean < 0)], replicated.sum() / 2
        )
        doubt[lean > members.AGREES] /= SUPPORTED
    elif choice.with_hits and controls.sum() >= FEWEST_BY_CHANCE:
        # The controls may lie to one side of the bulk. Only their scatter is of interest here.
        own = ((space[controls] - np.median(space[controls], axis=0)) ** 2).sum(1) / variance[controls]
        own *= min(1, np.median(scaled[reference]) / (np.median(own) + 1e-12))
        null = fit_bulk(scaled[reference], space[reference], own, len(own))
    else:
        null = fit_null(scaled[reference], with_hits=choice.with_hits)
    table = wells.metadata[reagent_columns(wells.design)].assign(
        **_sizes(squared, variance, null), p=null.p(scaled, doubt), positive=is_treated(wells) & ~library
    )
    return Tested(table, space, variance, library, null)


def judge_reagents(wells: Screen, tested: Tested, choice: Choice, inactive: np.ndarray) -> Tested:
    keys, treated = reagent_columns(wells.design), is_treated(wells)
    reagent = group_codes(wells.metadata, keys)
    # Replicates often share a place on their plates. What that has in common does not average out.
    alike = reagent if choice.with_hits else group_codes(wells.metadata, ["well"])
    shared = members.correlation(tested.profiles[inactive], alike[inactive])
    # Nor does the error of the plate's control median, for replicates on one plate.
    plate = group_codes(wells.metadata, ["plate"])
    error = 1.57 / (np.bincount(plate, inactive)[plate] + 1.57)
    beside = group_codes(pd.DataFrame({"reagent": reagent, "plate": plate}), ["reagent", "plate"])
    extra = np.minimum(error, 0.35) * (np.bincount(beside)[beside] - 1)
    return _combine(
        tested, treated, keys, shared, extra[treated], tested.profiles[inactive], choice.with_hits
    )


def judge_treatments(wells: Screen, reagents: Tested, noise: np.ndarray, choice: Choice) -> pd.DataFrame:
    """`noise` is the inactive wells' profiles."""
    everything, keys = np.ones(len(reagents.table), bool), wells.design.treatment
    standard = (reagents.profiles / np.sqrt(reagents.variance)[:, None]).astype(np.float32)
    if choice.with_hits and reagents.library.sum() >= FEWEST_REAGENTS:
        noise = standard[reagents.library]
    combined = _combine(reagents, everything, keys, 0.0, 0.0, noise, refit=False)
    table, several = combined.table, combined.table["members"].to_numpy() > 1
    if choice.with_hits and (several & combined.library).sum() >= FEWEST_REAGENTS:
        p = members.p_of_agreement(standard, group_codes(reagents.table, keys), several & combined.library)
        table = table.assign(p=np.where(several, p, table["p"]))
    return table


def call_hits(table: pd.DataFrame, fdr: float, min_effect: float) -> pd.DataFrame:
    """Adds `q` and `hit`. A hit with several members must hold without the strongest of them."""
    q = false_discovery(table["p"], table["positive"])
    hit = (q < fdr) & (table["effect"] >= min_effect)
    if "p_rest" in table:
        confirmed = ~(q_values(table["p_rest"].where(hit)) >= fdr)
        hit &= confirmed & (table["agreeing"] >= table["members"].clip(upper=2))
    return table.drop(columns="p_rest", errors="ignore").assign(q=q, hit=hit)


def false_discovery(p: pd.Series, positive: pd.Series) -> pd.Series:
    """Positive controls are a few questions, asked beforehand, and are corrected apart from the library."""
    return q_values(p.where(positive.eq(True))).fillna(q_values(p.mask(positive.eq(True))))


def simes(p: pd.Series, groups: list[pd.Series]) -> pd.Series:
    """For each row, the p-value that any member of its group is active: more doses give chance more tries."""
    grouped = p.groupby(groups, observed=True)
    return (
        (p * grouped.transform("count") / grouped.rank("max")).groupby(groups, observed=True).transform("min")
    )


def _combine(
    parts: Tested,
    rows: np.ndarray,
    keys: list[str],
    shared: float,
    extra: np.ndarray | float,
    noise: np.ndarray,
    refit: bool,
) -> Tested:
    """Averages profiles, so that members which point different ways cancel.

    With `refit`, a large library is its own null at this level too; otherwise the members' null serves.
    """
    names, profiles, own = parts.table[rows], parts.profiles[rows], parts.variance[rows]
    codes = group_codes(names, keys)
    n, first = np.bincount(codes), first_rows(codes)
    means = group_means(profiles, codes).astype(np.float32)
    variance = group_means(own * (1 + shared * (n[codes] - 1)) + extra, codes) / n
    squared, library = (means.astype(float) ** 2).sum(1), parts.library[rows][first]
    null, tested, several = parts.null, squared / variance, library & (n > 1)
    if refit and several.sum() >= FEWEST_REAGENTS:
        tempered = members.tempered(profiles, own, codes)
        tested = (group_means(tempered, codes) ** 2).sum(1) / variance
        chance = (members.by_chance(tempered, codes) / variance)[several]
        null = fit_bulk(tested[several], means[several], chance[chance > 0], several.sum())
    p = np.where(n > 1, null.p(tested), names["p"].to_numpy()[first])
    lean = members.along(profiles, members.sum_of_others(profiles, codes), noise) / np.sqrt(own)
    table = names[[*keys, "positive"]].iloc[first].reset_index(drop=True)
    table = table.assign(
        **_sizes(squared, variance, null),
        p=p,
        members=n,
        agreeing=np.where(n > 1, np.bincount(codes, lean > members.AGREES), p < 0.05).astype(int),
        p_rest=members.p_without_strongest(profiles, own, codes, noise),
    )
    return Tested(table, means, variance, library, null)


def _sizes(squared: np.ndarray, variance: np.ndarray, null: Null) -> dict[str, np.ndarray]:
    """`effect` is the distance less what noise alone would give."""
    return {"distance": np.sqrt(squared), "effect": np.sqrt(np.maximum(squared - null.median * variance, 0))}


def count_variance(squared: np.ndarray, counts: np.ndarray, inactive: np.ndarray) -> np.ndarray:
    """Wells with fewer cells are noisier: a part of the variance goes as one over their number."""
    sparse = 1 / np.clip(np.nan_to_num(counts, nan=1), 0.05, 3) - 1
    parts = np.linspace(0, 1, 11)
    logs = np.log((squared[inactive, None] + 1e-12) / (1 + parts * sparse[inactive, None]))
    part = parts[np.abs(logs - np.median(logs, axis=0)).mean(0).argmin()] if inactive.sum() >= 30 else 0.5
    return 1 + part * sparse


def _plate_variance(squared: np.ndarray, wells: Screen, reference: np.ndarray) -> np.ndarray:
    """Some plates are noisier. It is read from their quieter wells, which hits do not disturb."""
    plate = group_codes(wells.metadata, ["plate"])
    logs = pd.Series(np.log(squared[reference] + 1e-12))
    by_plate = logs.groupby(plate[reference])
    offset = by_plate.quantile(0.3) - logs.quantile(0.3)
    chance = 1.8 * (logs - by_plate.transform("median")).abs().median() ** 2 * 2.2 / by_plate.size() + 1e-12
    real = max(0, (offset**2 - chance).mean())
    return np.exp((offset * real / (real + chance)).reindex(plate, fill_value=0).to_numpy())
