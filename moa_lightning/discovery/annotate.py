"""The hits' clusters, and stage B: what they are enriched for, and the classes that follow."""

import logging
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from moa_lightning.discovery.clusters import Clustering, cluster_profiles, defining_features
from moa_lightning.discovery.enrichment import Membership, enrich, match_genes
from moa_lightning.discovery.explore import Exploration
from moa_lightning.discovery.proposal import propose_classes
from moa_lightning.discovery.settings import Settings
from moa_lightning.errors import UserError, listing

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class HitClusters:
    """The tables are indexed by perturbation, the strongest hit first."""

    clustering: Clustering
    profiles: pd.DataFrame  # where distances are measured
    z: pd.DataFrame
    features: pd.DataFrame  # what defines each cluster
    of_well: pd.Series


@dataclass(frozen=True)
class Annotation:
    sets: Membership
    enrichment: pd.DataFrame
    classes: pd.DataFrame  # `class`, `cluster` and `term`, by perturbation


def cluster_hits(
    exploration: Exploration, settings: Settings | None = None, given: pd.Series | None = None
) -> HitClusters:
    """Each hit at its strongest treatment. `given`, clusters by perturbation, takes the place of both."""
    settings, name = settings or Settings(), exploration.screen.design.perturbation
    tested = exploration.hits[exploration.hits["p"].notna() & ~exploration.hits["toxic"]]
    hits = tested[tested["hit"] if given is None else tested[name].isin(given.index)]
    space = exploration.treatment_means(exploration.space)
    profiles = space.loc[hits.index].set_axis(hits[name].astype(object))
    z = exploration.treatment_means(exploration.z).loc[hits.index].set_axis(profiles.index)
    clustering = cluster_profiles(profiles, settings.n_clusters, settings.seed)
    if given is not None:
        clustering = Clustering(given.reindex(profiles.index).rename("cluster"), clustering.linkage)
    labels = clustering.labels

    # At its other doses and in other lines, a hit joins the cluster that it then looks most like.
    of_treatment = pd.Series(labels.to_numpy(), hits.index).convert_dtypes()
    treatments = exploration.treatments
    others = treatments.index[treatments["hit"] & treatments[name].isin(labels.index)].difference(hits.index)
    if len(others):
        centres = profiles.groupby(labels).mean()
        likeness = space.loc[others].to_numpy() @ centres.to_numpy().T / np.linalg.norm(centres, axis=1)
        of_treatment = pd.concat([of_treatment, pd.Series(centres.index[likeness.argmax(1)], others)])
    of_well = of_treatment.convert_dtypes().reindex(exploration.treatment).reset_index(drop=True)
    of_well = of_well.mask(exploration.wells["toxic"])
    return HitClusters(clustering, profiles, z, defining_features(z, labels), of_well)


def annotate(
    exploration: Exploration,
    clusters: HitClusters,
    gene_sets: Mapping[str, Collection[str]],
    aliases: Iterable[Collection[str]] = (),
    settings: Settings | None = None,
) -> Annotation:
    """The background is every perturbation that could have been a hit: those tested, and not toxic."""
    settings, name, hits = settings or Settings(), exploration.screen.design.perturbation, exploration.hits
    sets = match_genes(hits.loc[hits["p"].notna() & ~hits["toxic"], name], gene_sets, aliases)
    if len(sets.unmatched) == len(sets.genes):
        theirs = next((list(members) for members in gene_sets.values() if members), [])
        raise UserError(
            f"No {name} of the screen ({listing(sets.genes[:3])}, ...) is in gene_sets= "
            f"({listing(theirs[:3])}, ...). Use sets with the same kind of names, or map them with aliases=."
        )
    if sets.unmatched:
        log.warning(
            f"{len(sets.unmatched):,} of {len(sets.genes):,} names in {name} are in no gene set: "
            f"{listing(sets.unmatched, 6)}. If they are old symbols, map them with aliases=."
        )
    labels = clusters.clustering.labels
    enrichment = enrich(labels, sets)
    classes = propose_classes(labels, enrichment, sets, clusters.profiles, settings.fdr)
    return Annotation(sets, enrichment, classes.rename_axis(name))
