"""A model's embeddings as one profile for each well and each treatment."""

from dataclasses import replace

import numpy as np
import pandas as pd

from moa_lightning.evaluation.voting import group_means, level_codes, shared_metadata
from moa_lightning.features.reference import rows_by_group
from moa_lightning.screen.design import WELL
from moa_lightning.screen.screen import Screen, group_codes


def cell_counts(screen: Screen) -> pd.Series:
    """The cells behind each row; NaN where that is not known."""
    if "n_cells" in screen.metadata:
        return screen.metadata["n_cells"].astype(float)
    return pd.Series(1.0 if screen.level == "cell" else np.nan, screen.metadata.index)


def well_profiles(screen: Screen, embeddings: np.ndarray) -> tuple[Screen, np.ndarray]:
    """A row for each well, in order of first appearance, and its mean embedding."""
    codes, design = group_codes(screen.metadata, WELL), screen.design
    keep = ["batch", design.label, *design.treatment]
    wells = shared_metadata(screen.metadata, codes, keep).assign(
        n_cells=cell_counts(screen).groupby(codes).sum(min_count=1)
    )
    means = group_means(embeddings, codes).astype(np.float32)
    return replace(screen, metadata=wells, level="well", features=None, crops=None), means


def about_controls(wells: Screen, profiles: np.ndarray) -> np.ndarray:
    """With each cell line's mean control at the origin, which not every model sees to."""
    centred, is_control = profiles.copy(), wells.is_control
    for rows in rows_by_group(group_codes(wells.metadata, ["cell_line"])):
        controls = rows[is_control[rows]]
        if len(controls) > 1:
            centred[rows] -= profiles[controls].mean(axis=0)
            centred[controls] *= len(controls) / (len(controls) - 1)  # each from the mean of the others
    return centred


def treatment_codes(screen: Screen) -> np.ndarray:
    return dict(level_codes(screen))["treatment"]


def treatment_table(wells: Screen, codes: np.ndarray) -> pd.DataFrame:
    """A row for each treatment: the metadata that its wells share, `label`, `n_wells` and `n_cells`."""
    metadata = wells.metadata.drop(columns="n_cells").assign(label=wells.labels)
    return shared_metadata(metadata, codes, ["label", *wells.design.treatment]).assign(
        n_wells=np.bincount(codes),
        n_cells=wells.metadata["n_cells"].groupby(codes).sum(min_count=1).round().astype("Int64"),
    )


def unit(vectors: np.ndarray) -> np.ndarray:
    """Rows of length 1, so that their products are cosines. A row of zeros stays."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
