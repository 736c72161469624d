"""Whether a well's class can be told from where the well lies."""

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from moa_lightning.screen.design import PLATE
from moa_lightning.screen.screen import group_codes
from moa_lightning.screen.wells import well_position

STRONG = 0.2  # of the way from no link to a complete one
SIGNIFICANT = 0.001


def confounding(wells: pd.DataFrame) -> pd.DataFrame:
    """A row for each kind of place, from labelled wells.

    It counts pairs of wells, so a random sample of a screen gives the same figures as all of it. The link
    is tried both ways: a place may hold few classes, or a class may keep to few places.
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
        ours, theirs = label[known].astype(np.int64), place[known].astype(np.int64)
        pairs, both = _pairs(np.zeros_like(ours)), _pairs(ours * (theirs.max(initial=0) + 1) + theirs)
        same_class, same_place = _pairs(ours), _pairs(theirs)
        if not (0 < same_class < pairs and 0 < same_place < pairs):
            continue
        ways = [
            (f"that share a {name} have the same class", same_place, same_class / pairs),
            (f"of one class share a {name}", same_class, same_place / pairs),
        ]
        links = [(both / given - usual) / (1 - usual) for _, given, usual in ways]
        words, given, usual = ways[int(np.argmax(links))]
        sure = bdtrc(both - 1, min(given, 2**31 - 1), usual) < SIGNIFICANT
        evidence = f"Two wells {words} in {both / given:.0%} of pairs, against {usual:.0%} for any two wells."
        found.append((name, round(max(*links, 0), 2), bool(sure and max(links) >= STRONG), evidence))
    return pd.DataFrame(found, columns=["place", "link", "confounded", "evidence"])


def confounding_warnings(table: pd.DataFrame) -> list[str]:
    """Of well position, row and column, only the strongest is told."""
    found = table[table["confounded"].astype(bool)].sort_values("link", ascending=False, kind="stable")
    found = found.assign(place=found["place"].replace(["row", "column"], "well position"))
    found = found.drop_duplicates("place")
    if found.empty:
        return []
    return [
        f"Class is confounded with {' and with '.join(found['place'])}. {' '.join(found['evidence'])} "
        "A model can score well here by recognising the place and not the phenotype."
    ]


def _pairs(codes: np.ndarray) -> int:
    counts = np.unique(codes, return_counts=True)[1]
    return int(counts @ (counts - 1)) // 2
