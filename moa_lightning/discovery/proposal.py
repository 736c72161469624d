"""Stage B's classes: the genes that are both in a cluster and in its best term."""

from itertools import combinations

import numpy as np
import pandas as pd
from sklearn.preprocessing import normalize

from moa_lightning.discovery.enrichment import FEWEST_GENES, Membership

APART = 0.8  # the share of two classes' genes that must lie nearer their own class
JOIN = " + "


def propose_classes(
    clusters: pd.Series, enrichment: pd.DataFrame, sets: Membership, profiles: pd.DataFrame, fdr: float = 0.05
) -> pd.DataFrame:
    """`class`, `cluster` and `term`, indexed by gene as `clusters` and `profiles` are.

    Clusters with the same term, or whose genes cannot be told apart, make one class.
    """
    found = enrichment[(enrichment["q"] < fdr) & (enrichment["overlap"] >= FEWEST_GENES)]
    best = found.sort_values("p", kind="stable").drop_duplicates("cluster").set_index("cluster")["term"]
    table = pd.DataFrame({"cluster": clusters, "term": clusters.map(best)}).dropna()
    members = {term: sets.members([term]) for term in best}
    table = table[np.array([gene in members[term] for gene, term in table["term"].items()], bool)]
    names = table["term"].astype(str)
    points = normalize(profiles.loc[table.index].to_numpy(float)) if len(table) else np.empty(0)
    while names.nunique() > 1:
        pairs = combinations(names.unique(), 2)
        apart = {(a, b): _apart(points[names == a], points[names == b]) for a, b in pairs}
        closest = min(apart, key=apart.__getitem__)
        if apart[closest] >= APART:
            break
        names = names.mask(names.isin(closest), JOIN.join(sorted(closest)))
    return table.assign(**{"class": names})[["class", "cluster", "term"]].sort_values("class", kind="stable")


def _apart(first: np.ndarray, second: np.ndarray) -> float:
    """The balanced accuracy of the nearer mean direction, each gene being left out of its own."""
    right = [
        ((own * normalize(own.sum(0) - own)).sum(1) > own @ normalize(other.sum(0, keepdims=True))[0]).mean()
        for own, other in [(first, second), (second, first)]
    ]
    return float(np.mean(right))
