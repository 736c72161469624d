"""Effects of a well's place on its plate: edges, rows, columns and single wells."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from moa_lightning.discovery.layout import reagent_columns
from moa_lightning.evaluation.voting import group_means
from moa_lightning.features.normalise import spread
from moa_lightning.screen.screen import Screen, group_codes
from moa_lightning.screen.wells import well_position

FEWEST_VOTES = 4
CLIP = 2.5  # standard deviations about a place's median; a hit counts for no more
# What all plates share comes first, so that a row of related genes on one plate is not mistaken for it.
PLACES = [
    ["edge"],
    ["column"],
    ["row"],
    ["row", "column"],
    ["plate", "edge"],
    ["plate", "column"],
    ["plate", "row"],
]


def position_effects(centred: np.ndarray, wells: Screen, voters: np.ndarray) -> dict[str, np.ndarray]:
    """What to subtract from each well's features for `edge`, `row`, `column` and `well`.

    A well's correction comes from other perturbations' wells only, so a dose series along a row keeps its
    effect. Corrections shrink to nothing where places differ no more than chance would have it.
    """
    row, column = well_position(wells.metadata["well"])
    ring = np.minimum.reduce([row - row.min(), row.max() - row, column - column.min(), column.max() - column])
    places = pd.DataFrame(
        {
            "plate": group_codes(wells.metadata, ["plate"]),
            "row": row,
            "column": column,
            "edge": np.minimum(ring, 3),
            "voter": np.where(
                wells.is_control,
                -1 - np.arange(len(wells)),
                group_codes(wells.metadata, [wells.design.perturbation]),
            ),
        }
    )
    raw = np.nan_to_num(centred)
    left, effects = raw.copy(), {name: np.zeros_like(raw) for name in ["edge", "row", "column", "well"]}
    for place in PLACES:
        if "plate" in place and places["plate"].max() == 0:
            continue
        where = group_codes(places, place), group_codes(places, [*place, "voter"]), voters
        effect = _effect(left, *where)
        if "plate" in place and effect.any():
            # Libraries are often laid out by gene family. What recurs on replicate plates is left alone.
            effect -= _common([effect, _effect(_on_other_plates(left, wells), *where), _effect(raw, *where)])
        effects["well" if place == ["row", "column"] else place[-1]] += effect
        left -= effect
    return effects


def _on_other_plates(values: np.ndarray, wells: Screen) -> np.ndarray:
    """For each well, the mean of its replicates on other plates; 0 if it has none."""
    keys, counted = reagent_columns(wells.design), np.column_stack([values, np.ones(len(values), np.float32)])
    everywhere, here = (
        (group_means(counted, codes) * np.bincount(codes)[:, None]).astype(np.float32)[codes]
        for codes in (group_codes(wells.metadata, own) for own in (keys, [*keys, "plate"]))
    )
    others = everywhere - here
    return others[:, :-1] / np.maximum(others[:, -1:], 1)


def _common(effects: list[np.ndarray]) -> np.ndarray:
    """The smallest where all have one sign, and 0 elsewhere."""
    return np.minimum.reduce(effects).clip(min=0) + np.maximum.reduce(effects).clip(max=0)


def _effect(values: np.ndarray, place: np.ndarray, ballot: np.ndarray, voters: np.ndarray) -> np.ndarray:
    """`ballot` numbers each pair of a place and a perturbation: its wells there have one vote together."""
    cast, first, codes = np.unique(ballot[voters], return_index=True, return_inverse=True)
    votes, at = group_means(values[voters], codes).astype(np.float32), place[voters][first]
    n = np.bincount(at, minlength=place.max() + 1)
    usable = n >= FEWEST_VOTES
    if usable.sum() < 2:
        return np.zeros_like(values)
    medians = pd.DataFrame(votes).groupby(at).transform("median").to_numpy()
    width = CLIP * np.nan_to_num(spread((votes - medians)[usable[at]]))
    votes = np.clip(votes, medians - width, medians + width)
    sums = csr_array((np.ones(len(at), np.float32), (at, np.arange(len(at)))), (len(n), len(at))) @ votes
    means = sums / np.maximum(n, 1)[:, None]
    noise = ((votes - means[at])[usable[at]] ** 2).sum(0) / (n[usable] - 1).sum() + 1e-12
    chance = noise / np.maximum(n, 1)[:, None]
    typical = np.maximum((means[usable] ** 2 - chance[usable]).mean(0), 0)
    # One blocked dispenser tip is corrected in full, though the other rows are flat.
    signal = np.maximum(typical, means**2 - 12 * chance)
    trust = (usable[:, None] * signal / (signal + chance)).astype(np.float32)
    own = np.minimum(np.searchsorted(cast, ballot), len(cast) - 1)
    voted = (cast[own] == ballot)[:, None]
    others = np.maximum(n[place, None] - voted, 1).astype(np.float32)
    return trust[place] * (sums[place] - voted * votes[own]) / others
