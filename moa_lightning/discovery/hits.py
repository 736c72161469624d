"""Testing wells, then reagents from their replicates, then treatments from their reagents."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.preprocessing import normalize

from moa_lightning.discovery.layout import is_library, is_treated, reagent_columns
from moa_lightning.discovery.null import FEWEST_BY_CHANCE, Null, fit_bulk, fit_null, q_values
from moa_lightning.discovery.reference import FEWEST_REAGENTS, Choice
from moa_lightning.evaluation.voting import group_means
from moa_lightning.features.reference import rows_by_group
from moa_lightning.screen.screen import Screen, group_codes

AGREES = 1.645  # standard deviations towards the others: one-sided p < 0.05


@dataclass(frozen=True)
class Tested:
    """Wells, reagents or treatments of one cell line."""

    table: pd.DataFrame  # their names, `distance`, `effect`, `p`, and what `combine` adds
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
    scaled = squared / variance
    library, reagent = is_library(wells), group_codes(wells.metadata, reagent_columns(wells.design))
    if choice.with_hits:
        null = _bulk_of_wells(space, variance, reference, controls, np.where(library, reagent, -1))
    else:
        null = fit_null(scaled[reference], with_hits=False)
    table = wells.metadata[reagent_columns(wells.design)].assign(**_verdict(squared, variance, null))
    # A positive control is one question, asked beforehand. It is not charged for the library's thousands.
    table["family"] = table[wells.design.perturbation].astype(object).where(is_treated(wells) & ~library)
    return Tested(table, space, variance, library, null)


def judge_reagents(wells: Screen, tested: Tested, choice: Choice, inactive: np.ndarray) -> Tested:
    keys, treated = reagent_columns(wells.design), is_treated(wells)
    reagent = group_codes(wells.metadata, keys)
    # Replicates often share a place on their plates. What that has in common does not average out.
    alike = reagent if choice.with_hits else group_codes(wells.metadata, ["well"])
    shared = _shared_noise(tested.profiles[inactive], alike[inactive])
    # Nor does the error of the plate's control median, for replicates on one plate.
    plate = group_codes(wells.metadata, ["plate"])
    error = 1.57 / (np.bincount(plate, inactive)[plate] + 1.57)
    beside = group_codes(pd.DataFrame({"reagent": reagent, "plate": plate}), ["reagent", "plate"])
    extra = np.minimum(error, 0.35) * (np.bincount(beside)[beside] - 1)
    return _combine(tested, treated, keys, shared, extra[treated], tested.profiles[inactive], choice)


def judge_treatments(wells: Screen, reagents: Tested, noise: np.ndarray, choice: Choice) -> Tested:
    """`noise` is the inactive wells' profiles."""
    everything = np.ones(len(reagents.table), bool)
    if choice.with_hits and reagents.library.sum() >= FEWEST_REAGENTS:
        noise = (reagents.profiles / np.sqrt(reagents.variance)[:, None])[reagents.library]
    return _combine(reagents, everything, wells.design.treatment, 0.0, 0.0, noise, choice)


def call_hits(table: pd.DataFrame, fdr: float, min_effect: float) -> pd.DataFrame:
    """Adds `q`, within each `family`, and `hit`. A hit of several members must hold without the strongest."""
    q = (
        table.groupby("family", dropna=False)["p"]
        .transform(lambda p: q_values(p.to_numpy(float)))
        .to_numpy(float)
    )
    hit = (q < fdr) & (table["effect"] >= min_effect).to_numpy()
    if "p_rest" in table:
        confirmed = ~(q_values(table["p_rest"].where(hit).to_numpy(float)) >= fdr)
        hit &= confirmed & (table["agreeing"] >= table["members"].clip(upper=2)).to_numpy()
    return table.drop(columns="family").assign(q=q, hit=hit)


def _bulk_of_wells(
    space: np.ndarray, variance: np.ndarray, reference: np.ndarray, controls: np.ndarray, reagent: np.ndarray
) -> Null:
    """`reagent` numbers the library's reagents, and is -1 for other wells."""
    scaled, codes = (space.astype(float) ** 2).sum(1) / variance, pd.factorize(reagent)[0]
    n = np.bincount(codes)[codes]
    replicated = (reagent >= 0) & (n > 1)
    if replicated.sum() >= FEWEST_REAGENTS:
        # A well whose replicates point away from it owes its distance to chance, as half of such wells do.
        away = (space * (group_means(space, codes)[codes] * n[:, None] - space)).sum(1) < 0
        return fit_bulk(scaled[reference], space[reference], scaled[replicated & away], replicated.sum() / 2)
    if controls.sum() < FEWEST_BY_CHANCE:
        return fit_null(scaled[reference], with_hits=True)
    # The controls may lie to one side of the bulk. Only their scatter is of interest here.
    own = ((space[controls] - np.median(space[controls], axis=0)) ** 2).sum(1) / variance[controls]
    own *= min(1, np.median(scaled[reference]) / (np.median(own) + 1e-12))
    return fit_bulk(scaled[reference], space[reference], own, len(own))


def _combine(
    members: Tested,
    rows: np.ndarray,
    keys: list[str],
    shared: float,
    extra: np.ndarray | float,
    noise: np.ndarray,
    choice: Choice,
) -> Tested:
    """Averages profiles, so that members which point different ways cancel."""
    names, profiles, own = members.table[rows], members.profiles[rows], members.variance[rows]
    codes = group_codes(names, keys)
    n, first = np.bincount(codes), np.unique(codes, return_index=True)[1]
    means = group_means(profiles, codes).astype(np.float32)
    variance = group_means(own * (1 + shared * (n[codes] - 1)) + extra, codes) / n
    squared, library = (means.astype(float) ** 2).sum(1), members.library[rows][first]
    strength = (profiles**2).sum(1) / own
    strongest = pd.Series(strength).groupby(codes).idxmax().to_numpy()
    null, several = members.null, library & (n > 1)
    tested = squared / variance
    if choice.with_hits and several.sum() >= FEWEST_REAGENTS:
        # One wild member must not carry its group, nor widen the null: it counts for no more than the next.
        second = (
            pd.Series(strength)
            .mask(np.isin(np.arange(len(codes)), strongest))
            .groupby(codes)
            .transform("max")
        )
        tempered = (
            profiles * np.sqrt(np.fmin(second.to_numpy() / (strength + 1e-12), 1, dtype=np.float32))[:, None]
        )
        tested = (group_means(tempered, codes) ** 2).sum(1) / variance
        chance = (by_chance(tempered, codes) / variance)[several]
        null = fit_bulk(tested[several], means[several], chance[chance > 0], several.sum())
    table = (
        names[[*keys, "family"]]
        .iloc[first]
        .reset_index(drop=True)
        .assign(**_verdict(squared, variance, null))
    )
    table["p"] = null.p(tested)
    table.loc[n == 1, "p"] = names["p"].to_numpy()[first][n == 1]

    # Each member is projected on the direction of the others, and the rest on that of the strongest.
    towards = normalize(means[codes] * n[codes, None] - profiles)
    noise = noise[:: max(1, len(noise) // 500)]
    agrees = (profiles * towards).sum(1) > AGREES * _width(noise, towards) * np.sqrt(own)
    direction, others = normalize(profiles[strongest]), np.maximum(n - 1, 1)
    rest = ((means * n[:, None] - profiles[strongest]) * direction).sum(1) / others
    error = _width(noise, direction) * np.sqrt(group_means(own, codes) / others)
    table = table.assign(
        members=n,
        agreeing=np.where(n > 1, np.bincount(codes, agrees), table["p"] < 0.05).astype(int),
        p_rest=np.where(n > 1, stats.t.sf(rest / error, 10), np.nan),
    )
    return Tested(table, means, variance, library, null)


def by_chance(profiles: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The squared length of each group's mean with every other member turned round.

    An effect then cancels, and chance does not. It is 0 where the members agree more than they differ.
    """
    signs = 1 - 2 * (pd.Series(codes).groupby(codes).cumcount().to_numpy(np.float32) % 2)
    plain, turned = ((group_means(own, codes) ** 2).sum(1) for own in (profiles, profiles * signs[:, None]))
    return turned * (turned > plain)


def _verdict(squared: np.ndarray, variance: np.ndarray, null: Null) -> dict[str, np.ndarray]:
    """`effect` is the distance less what noise alone would give."""
    effect = np.sqrt(np.maximum(squared - null.median * variance, 0))
    return {"distance": np.sqrt(squared), "effect": effect, "p": null.p(squared / variance)}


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


def _shared_noise(profiles: np.ndarray, codes: np.ndarray) -> float:
    """The correlation between wells of one group."""
    pairs = [np.column_stack([rows[:-1], rows[1:]]) for rows in rows_by_group(codes)]
    left, right = np.concatenate(pairs).T
    if len(left) < 10:
        return 0.0
    return float(np.clip((normalize(profiles[left]) * normalize(profiles[right])).sum(1).mean(), 0, 1))


def _width(noise: np.ndarray, directions: np.ndarray) -> np.ndarray:
    return np.maximum(1.4826 * np.median(np.abs(directions @ noise.T), axis=1), 0.1)
