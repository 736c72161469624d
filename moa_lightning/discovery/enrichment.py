"""Which gene sets each cluster is enriched for."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.stats import hypergeom

from moa_lightning.evaluation.activity import q_values

FEWEST_GENES = 3
MOST_GENES = 500  # of the screen; larger terms, such as "metabolic process", name no phenotype
COLUMNS = ["cluster", "term", "overlap", "cluster_size", "term_size", "background", "fold", "p", "q", "genes"]


@dataclass(frozen=True)
class Membership:
    """Which of a screen's genes are in which set."""

    genes: pd.Index  # as the screen spells them
    terms: pd.Index
    matrix: csr_array  # terms × genes
    unmatched: list[str]  # genes of the screen that are in no set

    def members(self, terms: Iterable[str]) -> set[str]:
        rows = self.terms.get_indexer(pd.Index(list(terms), dtype=object))
        return set(self.genes[self.matrix[rows[rows >= 0]].indices])


def match_genes(
    genes: Iterable[str], gene_sets: Mapping[str, Collection[str]], aliases: Iterable[Collection[str]] = ()
) -> Membership:
    """Letter case is ignored. Each of `aliases` is names of one gene.

    An alias is used only for a gene that the sets lack, and only if it leads to one of their genes.
    """
    own = pd.Index(list(dict.fromkeys(genes)), dtype=object)
    sizes = [len(members) for members in gene_sets.values()]
    codes, spelt = pd.factorize(np.array([name for names in gene_sets.values() for name in names], object))
    folded, known = pd.factorize(np.array([_key(name) for name in spelt], object))
    column = {name: at for at, name in enumerate(known)}
    others: dict[str, set[int]] = {}
    for names in aliases:
        keys = [_key(name) for name in names]
        for key in keys:
            others.setdefault(key, set()).update(column[name] for name in keys if name in column)
    column = {name: min(found) for name, found in others.items() if len(found) == 1} | column
    at = np.array([column.get(_key(gene), len(known)) for gene in own], int)  # the last column is empty
    rows = np.repeat(np.arange(len(sizes)), sizes)
    listed = csr_array((np.ones(len(rows), bool), (rows, folded[codes])), (len(sizes), len(known) + 1))
    terms = pd.Index(list(gene_sets), dtype=object)
    return Membership(own, terms, listed[:, at].astype(np.int32), sorted(own[at == len(known)]))


def enrich(clusters: pd.Series, gene_sets: Mapping[str, Collection[str]] | Membership) -> pd.DataFrame:
    """`clusters` is indexed by every gene of the screen, and is missing for those in no cluster.

    A hypergeometric test for each cluster and term. `q` is over all; those with p < 0.05 are returned.
    """
    sets = gene_sets if isinstance(gene_sets, Membership) else match_genes(clusters.index, gene_sets)
    codes, names = pd.factorize(clusters.astype(object).reindex(sets.genes), sort=True)
    sizes, total = sets.matrix.sum(1), len(sets.genes)
    tested = np.flatnonzero((sizes >= FEWEST_GENES) & (sizes <= MOST_GENES) & (sizes < total))
    matrix, sizes = sets.matrix[tested], sizes[tested]
    inside = codes[:, None] == np.arange(len(names))
    overlap, drawn = matrix @ inside.astype(np.int32), inside.sum(0)
    p = np.ones(overlap.shape)
    term, cluster = np.nonzero(overlap > 1)  # one gene is no enrichment
    cases, case = np.unique(
        [overlap[term, cluster], sizes[term], drawn[cluster]], axis=1, return_inverse=True
    )
    p[term, cluster] = hypergeom.sf(cases[0] - 1, total, cases[1], cases[2])[case]
    q = q_values(pd.Series(p.ravel())).to_numpy().reshape(p.shape)
    term, cluster = np.nonzero(p < 0.05)
    members = np.split(matrix.indices, matrix.indptr[1:-1])
    genes = sets.genes.to_numpy()
    table = pd.DataFrame(
        {
            "cluster": names.infer_objects()[cluster],
            "term": sets.terms[tested[term]],
            "overlap": overlap[term, cluster],
            "cluster_size": drawn[cluster],
            "term_size": sizes[term],
            "background": total,
            "fold": overlap[term, cluster] * total / (drawn[cluster] * sizes[term]),
            "p": p[term, cluster],
            "q": q[term, cluster],
            "genes": [
                "|".join(sorted(genes[members[row][codes[members[row]] == number]]))
                for row, number in zip(term, cluster, strict=True)
            ],
        }
    )
    return table.sort_values(["p", "term_size", "term"], ignore_index=True)[COLUMNS]


def _key(name: str) -> str:
    return str(name).strip().casefold()
