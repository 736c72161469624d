"""What the ranking shows: how many known genes its hit lists hold, and which hits fit no class."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from moa_lightning.discovery.clusters import Clustering, cluster_profiles
from moa_lightning.discovery.enrichment import Membership, enrich
from moa_lightning.discovery.explore import Exploration
from moa_lightning.discovery.labelling import Labelling
from moa_lightning.discovery.rank import Ranking
from moa_lightning.evaluation.profiles import unit

CUTOFFS = [0.05, 0.005, 0.0005, 0.00005]
ALIKE = 0.5  # the cosine with a class's profile from which a hit fits it
COHERENT = 0.7  # likewise with the rest of its group; more is asked, since the group was picked to be alike
FEWEST_MEMBERS = 4


@dataclass(frozen=True)
class Findings:
    hit_lists: pd.DataFrame
    probabilities: pd.DataFrame  # a row for each hit of stage A or D
    clustering: Clustering  # of those rows


def evaluate(
    exploration: Exploration,
    labelling: Labelling,
    ranking: Ranking,
    sets: Membership | None = None,
    classes: pd.DataFrame | None = None,
) -> Findings:
    """`classes` may say in `term` which gene sets each `class` stands for."""
    name, hits, of_well = exploration.screen.design.perturbation, exploration.hits, labelling.well_classes
    genes, lists = exploration.wells[name], []
    training = set(genes[of_well.notna()].dropna())
    taught = [of_well.isin([label]).to_numpy() for label in labelling.classes]
    for label, wells in list(zip(labelling.classes, taught, strict=True))[1:]:
        given = classes.loc[classes["class"] == label].get("term", []) if classes is not None else []
        own = set(genes[wells].dropna())
        terms, known = known_genes(sets, label, own, list(dict.fromkeys(given))) if sets else ([], set())
        ranked = ranking.table[ranking.table["class"] == label].set_index(name)
        table = hit_lists(ranked, hits.set_index(name), training, known if terms else None)
        table.insert(0, "class", label)
        lists.append(table.assign(terms="|".join(terms)))

    probabilities = exploration.treatment_means(pd.DataFrame(ranking.wells.median, columns=labelling.classes))
    probabilities = probabilities.dropna()
    active = hits["hit"] | hits[name].isin(ranking.table.loc[ranking.table["hit"], name])
    rows = hits.index[active & hits.index.isin(probabilities.index)]
    profiles = exploration.treatment_means(exploration.space).loc[rows]
    centres = np.array([exploration.space[own > 0].mean(0) for own in labelling.counts.T])
    table, clustering = probability_groups(probabilities.loc[rows], profiles, centres)
    named = hits.loc[rows, [name]].assign(training=lambda own: own[name].isin(training))
    return Findings(pd.concat(lists, ignore_index=True), named.join(table), clustering)


def known_genes(
    sets: Membership, name: str, training: set[str], terms: list[str]
) -> tuple[list[str], set[str]]:
    """A class's terms and their genes: those given, else its namesake, else its training genes' best."""
    terms = [term for term in terms if term in sets.terms]
    terms = terms or [term for term in sets.terms if term.casefold() == name.casefold()]
    if not terms:
        found = enrich(pd.Series(1, list(training)), sets)
        terms = list(found.loc[found["q"] < 0.05, "term"][:1])
    return terms, sets.members(terms) - training


def hit_lists(
    ranked: pd.DataFrame, explored: pd.DataFrame, training: set[str], known: set[str] | None
) -> pd.DataFrame:
    """One class's lists at each cutoff, beside stage A's. Both tables have `p`, and are indexed by gene."""
    rows = []
    explored = explored[explored.index.isin(ranked.index) & ~explored.index.isin(training)]
    for cutoff in CUTOFFS:
        listed = ranked.index[(ranked["p"] < cutoff) & ~ranked.index.isin(training)]
        before = explored.index[explored["p"] < cutoff]
        row = {"cutoff": cutoff}
        for suffix, genes in [("", listed), ("_stage_a", before)]:
            found = np.nan if known is None else genes.isin(known).sum()
            share = found / len(genes) if len(genes) else np.nan
            row |= {f"n{suffix}": len(genes), f"known{suffix}": found, f"known_share{suffix}": share}
        rows.append(row | {"genes": "|".join(listed)})
    return pd.DataFrame(rows)


def probability_groups(
    probabilities: pd.DataFrame, profiles: pd.DataFrame, class_profiles: np.ndarray, seed: int = 0
) -> tuple[pd.DataFrame, Clustering]:
    """Clusters hits × classes (the negative class first), and marks the groups that may be a new phenotype.

    Probabilities sum to 1, so a classifier can be sure of a class for a phenotype that it never saw. A hit
    therefore fits its most probable class only if its stage A profile also points that way.
    """
    points, n = unit(profiles.to_numpy(float)), len(profiles)
    likeness = points @ unit(class_profiles[1:]).T
    best = probabilities.to_numpy()[:, 1:].argmax(1)
    fit = likeness[np.arange(n), best]
    misfit = (fit < ALIKE)[:, None]
    matrix = pd.DataFrame(np.hstack([probabilities, likeness, misfit * points]), probabilities.index)
    clustering = cluster_profiles(matrix, seed=seed)
    table = probabilities.add_prefix("p_").assign(
        best_class=probabilities.columns[1:][best], likeness=fit, group=clustering.labels, new_phenotype=False
    )
    for group in table["group"].unique():
        own = (table["group"] == group).to_numpy() & misfit[:, 0]
        if own.sum() >= max(FEWEST_MEMBERS, (table["group"] == group).sum() / 2):
            to_others = (points[own] * unit(points[own].sum(0) - points[own])).sum(1)
            alike = to_others >= COHERENT
            table.loc[own, "new_phenotype"] = alike & (alike.sum() >= max(FEWEST_MEMBERS, own.sum() / 2))
    return table, clustering
