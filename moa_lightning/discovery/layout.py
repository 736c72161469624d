"""The part that each well plays in a screen."""

import numpy as np
import pandas as pd

from moa_lightning.features.reference import control_medians
from moa_lightning.screen.design import Design
from moa_lightning.screen.screen import Screen, group_codes


def reagent_columns(design: Design) -> list[str]:
    """Wells that agree in these columns are replicates."""
    return [*design.treatment, *([design.reagent] if design.reagent else [])]


def is_treated(wells: Screen) -> np.ndarray:
    return wells.metadata[wells.design.perturbation].notna().to_numpy() & ~wells.is_control


def is_library(wells: Screen) -> np.ndarray:
    """Treated wells, less the positive controls: those named, and those repeated far more than the rest."""
    library = is_treated(wells) & ~wells.is_one_of(wells.design.positive)
    if library.any():
        reagent = group_codes(wells.metadata[library], reagent_columns(wells.design))
        repeats = np.bincount(reagent)
        library[library] = repeats[reagent] < max(6, 4 * np.median(repeats))
    return library


def relative_counts(metadata: pd.DataFrame, reference: np.ndarray) -> np.ndarray:
    """Each well's cells, as a share of those in its plate's reference wells. NaN without counts."""
    if "n_cells" not in metadata:
        return np.full(len(metadata), np.nan)
    counts = metadata["n_cells"].astype("Float64").to_numpy(float, na_value=np.nan)[:, None]
    if "fields_used" in metadata:  # a well that lost fields to blur or to data.exclude lost no cells
        counts = counts / metadata["fields_used"].astype(float).fillna(1).to_numpy()[:, None]
    return (counts / np.maximum(control_medians(counts, metadata, reference), 1))[:, 0]
