"""Whether a well's class can be told from where the well lies."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from moa_lightning.screen.design import PLATE
from moa_lightning.screen.screen import group_codes
from moa_lightning.screen.wells import well_position

STRONG = 0.2  # of the way from no link to a complete one
SIGNIFICANT = 0.001
MOST_PAIRS = 30  # that a class or place counts for: a positive control on every plate must not hide the rest


def confounding(wells: pd.DataFrame) -> pd.DataFrame:
    """A row for each kind of place, from labelled wells, the strongest link first.

    It counts pairs of wells, so a random sample of a screen gives much the same figures as all of it. The
    link is tried both ways: a place may hold few classes, or a class may keep to few places.
    """
    row, column = well_position(wells["well"])
    label, everywhere, placed = group_codes(wells, ["label"]), np.ones(len(wells), bool), row >= 0
    places = {
        "batch": (group_codes(wells, ["batch"]), everywhere),
        "plate": (group_codes(wells, PLATE), everywhere),
        "well position": (row * 100 + column, placed),
        "row": (row, placed),
        "column": (column, placed),
    }
    found = []
    for name, (place, known) in places.items():
        ways = {
            f"that share a {name} have the same class": _agreement(place[known], label[known]),
            f"of one class share a {name}": _agreement(label[known], place[known]),
        }
        for words, way in ways.items():
            if way is not None:
                share, usual, sure = way
                link = max(0.0, (share - usual) / (1 - usual))
                evidence = (
                    f"Two wells {words} in {share:.0%} of pairs, against {usual:.0%} for any two wells."
                )
                found.append((name, round(link, 2), sure and link >= STRONG, evidence))
    table = pd.DataFrame(found, columns=["place", "link", "confounded", "evidence"])
    return table.sort_values(["confounded", "link"], ascending=False).drop_duplicates("place")


def _agreement(groups: np.ndarray, values: np.ndarray) -> tuple[float, float, bool] | None:
    """How often two wells of a group agree in value, how often any two do, and whether that is more."""
    together = pd.Series(values).groupby(groups).value_counts()
    agreeing, pairs = _pairs(together).groupby(level=0).sum(), _pairs(together.groupby(level=0).sum())
    alike, all_pairs = _pairs(together.groupby(level=1).sum()).sum(), _pairs(len(values))
    if not (0 < pairs.sum() < all_pairs and 0 < alike < all_pairs):
        return None
    weights = pairs.clip(upper=MOST_PAIRS)
    share, usual = (agreeing / pairs * weights).sum() / weights.sum(), alike / all_pairs
    chance = bdtrc(int(share * weights.sum()) - 1, int(weights.sum()), usual)
    return float(share), float(usual), bool(chance < SIGNIFICANT)


def _pairs(wells: Any) -> Any:
    return wells * (wells - 1) // 2


def confounding_warnings(table: pd.DataFrame) -> list[str]:
    """Of well position, row and column, only the strongest is told."""
    found = table[table["confounded"].astype(bool)]
    found = found.assign(place=found["place"].replace(["row", "column"], "well position"))
    found = found.drop_duplicates("place")
    if found.empty:
        return []
    return [
        f"Class is confounded with {' and with '.join(found['place'])}. {' '.join(found['evidence'])} "
        "A model can score well here by recognising the place and not the phenotype."
    ]
