"""Scoring profiles by their nearest neighbour of another compound: NSC and NSCB of Ljosa et al. 2013."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import softmax

from moa_lightning.errors import UserError
from moa_lightning.evaluation.profiles import (
    about_controls,
    treatment_codes,
    treatment_table,
    unit,
    well_profiles,
)
from moa_lightning.evaluation.voting import group_means
from moa_lightning.models.nearest import SHARPNESS
from moa_lightning.screen.screen import Screen, group_codes

BLOCK = 2**22  # similarities held at one time


def nearest_treatments(screen: Screen, embeddings: np.ndarray, other_batch: bool) -> pd.DataFrame:
    """A row for each labelled treatment, with the class of the most similar one of another compound.

    With `other_batch` the two may share no batch either. `untestable` marks a treatment whose class no
    permitted neighbour has.
    """
    wells, profiles = well_profiles(screen, embeddings)
    labelled = wells.labels.notna().to_numpy() & ~wells.is_control
    wells, profiles = wells.take(labelled), about_controls(wells, profiles)[labelled]
    codes, perturbation = treatment_codes(wells), wells.design.perturbation
    table = treatment_table(wells, codes)
    compound = group_codes(table, [perturbation])
    batches = csr_array((np.ones(len(codes)), (codes, group_codes(wells.metadata, ["batch"]))))
    classes, truth = np.unique(table["label"].to_numpy(str, na_value=""), return_inverse=True)

    directions = unit(group_means(profiles, codes))
    nearest, by_class = np.zeros(len(table), int), np.full((len(table), len(classes)), -np.inf)
    for rows, similarity in similarities(directions, directions):
        similarity[compound[rows, None] == compound] = -np.inf
        if other_batch:
            similarity[(batches[rows] @ batches.T).toarray() > 0] = -np.inf
        nearest[rows] = similarity.argmax(axis=1)
        np.maximum.at(by_class[rows].T, truth, similarity.T)

    untestable = np.isinf(by_class[np.arange(len(table)), truth])
    if untestable.all():
        other = "another compound in another batch" if other_batch else "another compound"
        raise UserError(
            f"No treatment of {screen.name} shares its {wells.design.label} with {other}, so none can be "
            "scored. Check the plate map's columns, or use another experiment."
        )
    found = pd.Series(np.isfinite(by_class.max(axis=1)))
    neighbours = table.iloc[nearest].reset_index(drop=True).where(found)
    probabilities = softmax(SHARPNESS * by_class.clip(-10), axis=1)
    return pd.concat(
        [
            table.assign(predicted=neighbours["label"]),
            pd.DataFrame(probabilities, columns=[f"p_{name}" for name in classes]),
        ],
        axis=1,
    ).assign(
        neighbour=neighbours[perturbation],
        neighbour_concentration=neighbours["concentration"],
        similarity=pd.Series(by_class.max(axis=1)).where(found),
        untestable=untestable,
    )


def similarities(queries: np.ndarray, references: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """The products of some queries with all references, block by block."""
    step = max(1, BLOCK // max(len(references), 1))
    for start in range(0, len(queries), step):
        rows = slice(start, start + step)
        yield rows, queries[rows] @ references.T
