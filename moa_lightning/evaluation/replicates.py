"""Profiles in the field's own format, and how well replicates find each other among the controls."""

from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from moa_lightning.evaluation.activity import q_values
from moa_lightning.evaluation.profiles import about_controls, treatment_codes
from moa_lightning.features.reference import rows_by_group
from moa_lightning.screen.screen import Screen, first_rows, group_codes

MOST_CONTROLS, MOST_REPLICATES = 128, 32  # wells; the work is replicates × (replicates + controls)
NULL_SIZE = 10_000


def as_plain(table: pd.DataFrame) -> pd.DataFrame:
    """With categories as text: each plate has its own, and other tools trip over unused ones."""
    loose = [name for name, kind in table.dtypes.items() if kind.name in ("category", "object")]
    return table.assign(**{name: table[name].astype("string") for name in loose})


def embedding_table(metadata: pd.DataFrame, embeddings: np.ndarray) -> pd.DataFrame:
    """pycytominer finds metadata by `Metadata_`, and features by a compartment's name."""
    plain = as_plain(metadata).reset_index(drop=True)
    names = [f"Cells_Embedding_{number:04d}" for number in range(embeddings.shape[1])]
    return pd.concat(
        [
            plain.rename(columns=lambda name: f"Metadata_{name.removeprefix('Metadata_')}"),
            pd.DataFrame(embeddings, columns=names),
        ],
        axis=1,
    )


def replicate_precision(wells: Screen, profiles: np.ndarray) -> pd.DataFrame:
    """copairs' mean average precision for each treatment of several wells, against its line's controls."""
    profiles, codes = about_controls(wells, profiles), treatment_codes(wells)
    is_control, random = wells.is_control, np.random.default_rng(0)
    named = wells.metadata[wells.design.perturbation].notna().to_numpy()
    usable = np.count_nonzero(profiles, axis=1) > 0  # zeros have no cosine
    found = [pd.DataFrame({"treatment": np.zeros(0, int), "map": np.zeros(0), "p": np.zeros(0)})]
    for rows in rows_by_group(group_codes(wells.metadata, ["cell_line"])):
        rows = random.permutation(rows[usable[rows]])
        controls, treated = rows[is_control[rows]], rows[~is_control[rows] & named[rows]]
        replicates = pd.Series(treated).groupby(codes[treated])
        treated = treated[(replicates.transform("size") > 1) & (replicates.cumcount() < MOST_REPLICATES)]
        if len(controls) and len(treated):
            found.append(_precision(profiles[treated], codes[treated], profiles[controls[:MOST_CONTROLS]]))
    scores = pd.concat(found).sort_values("treatment", ignore_index=True)
    first = first_rows(codes)[scores["treatment"]]
    table = wells.metadata[wells.design.treatment].iloc[first].reset_index(drop=True)
    return table.assign(
        n_wells=np.bincount(codes)[scores["treatment"]],
        map=scores["map"],
        p=scores["p"],
        q=q_values(scores["p"]),
    )


def _precision(treated: np.ndarray, codes: np.ndarray, controls: np.ndarray) -> pd.DataFrame:
    from copairs.map import average_precision, mean_average_precision  # slow to import

    # Each control is a treatment of its own, so that controls are never each other's replicates.
    names = pd.DataFrame({"treatment": np.concatenate([codes, -1 - np.arange(len(controls))])})
    names["control"] = names["treatment"] < 0
    each = average_precision(
        names, np.vstack([treated, controls]), ["treatment"], [], [], ["control"], 2000, progress_bar=False
    )
    with TemporaryDirectory() as cache:
        scores = mean_average_precision(
            each[~each["control"]], ["treatment"], NULL_SIZE, 0.05, 0, progress_bar=False, cache_dir=cache
        )
    return scores.rename(columns={"mean_average_precision": "map", "p_value": "p"})[["treatment", "map", "p"]]
