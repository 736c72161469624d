"""Stage A's verdicts, gathered by treatment, perturbation, plate and pair of cell lines."""

from itertools import combinations

import numpy as np
import pandas as pd

from moa_lightning.discovery.hits import false_discovery, simes
from moa_lightning.discovery.layout import reagent_columns
from moa_lightning.screen.design import PLATE, Design


def per_treatment(
    wells: pd.DataFrame, reagents: pd.DataFrame, tested: pd.DataFrame, design: Design
) -> pd.DataFrame:
    """Every treatment, those whose wells are all toxic included."""
    keys = design.treatment
    table = _grouped(wells, keys).agg(
        relative_count=("relative_count", "median"), toxic=("toxic", "mean"), wells=("toxic", "size")
    )
    replicates = _grouped(reagents, keys).agg(
        replicates=("members", "sum"),
        replicates_agreeing=("agreeing", "sum"),
        reagent_hit=("hit", "any"),
    )
    tested = tested.rename(columns={"members": "reagents", "agreeing": "reagents_agreeing"})
    table = table.reset_index().merge(replicates.reset_index(), how="left").merge(tested, how="left")
    tallies = ["replicates", "replicates_agreeing", "reagents", "reagents_agreeing"]
    table[tallies] = table[tallies].fillna(0).astype(int)
    table["toxic"] = table["toxic"] > 0.5
    alone = table["reagents"] == 1
    hit = table["hit"].eq(True) & (table["reagent_hit"].eq(True) | ~alone) & ~table["toxic"]
    if design.reagent:
        # Where the library has several reagents for a gene, one cannot speak for it. Controls name none.
        named = _grouped(wells[reagent_columns(design)], keys)[design.reagent].nunique().to_numpy()
        hit &= ~(alone & (named > 0) & (np.median(named) > 1))
    first = [design.perturbation, "hit", "effect", "distance", "p", "q", *tallies, "relative_count", "toxic"]
    table = table.assign(hit=hit, positive=table["positive"].eq(True))
    return table[[*first, "positive", "cell_line", "concentration"]]


def per_perturbation(treatments: pd.DataFrame, design: Design, fdr: float) -> pd.DataFrame:
    """Each perturbation's strongest treatment, with `p` and `q` for it as a whole. Hits come first.

    Each row keeps its index in `treatments`.
    """
    order = {"hit": False, "toxic": True, "p": True, "effect": False}

    def ranked(table: pd.DataFrame) -> pd.DataFrame:
        return table.sort_values(list(order), ascending=list(order.values()), kind="stable")

    table = ranked(treatments).drop_duplicates(design.perturbation)
    p = simes(treatments["p"], [treatments[design.perturbation]])[table.index]
    q = false_discovery(p, table["positive"])
    return ranked(table.assign(p=p, q=q, hit=table["hit"] & (q < fdr)))


def per_plate(wells: pd.DataFrame, is_control: np.ndarray, quality: pd.DataFrame) -> pd.DataFrame:
    counts = wells.get("n_cells", np.nan)
    table = _grouped(wells.assign(control=is_control, n_cells=counts), PLATE).agg(
        wells=("hit", "size"),
        controls=("control", "sum"),
        median_cells=("n_cells", "median"),
        hits=("hit", "sum"),
        toxic=("toxic", "sum"),
    )
    text = dict.fromkeys(PLATE, str)
    return table.reset_index().astype(text).merge(quality.astype(text), how="left")


def line_differences(treatments: pd.DataFrame, design: Design) -> pd.DataFrame:
    """For each pair of lines and each treatment in both: how much further it moves the first."""
    keys = [design.perturbation, "concentration"]
    lines = {
        name: own[[*keys, "cell_line", "distance", "effect", "hit"]]
        for name, own in _grouped(treatments, "cell_line")
    }
    pairs = [
        lines[a].merge(lines[b], on=keys, suffixes=("_a", "_b")) for a, b in combinations(sorted(lines), 2)
    ]
    table = pd.concat(pairs, ignore_index=True)
    table["difference"] = table["distance_a"] - table["distance_b"]
    return table.sort_values("difference", key=np.abs, ascending=False, ignore_index=True)


def _grouped(table: pd.DataFrame, keys: list[str] | str) -> "pd.api.typing.DataFrameGroupBy":
    return table.groupby(keys, dropna=False, observed=True, sort=False)
