"""From a model's logits for cells to probabilities and classes for images, wells and treatments."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import log_softmax, softmax

from moa_lightning.screen.design import IMAGE, WELL
from moa_lightning.screen.screen import Screen, group_codes

LEVELS = ("cell", "image", "well", "treatment")


def pool(
    screen: Screen,
    logits: np.ndarray,
    classes: list[str],
    pooling: str = "mean",
    temperatures: Mapping[str, float] | None = None,
) -> dict[str, pd.DataFrame]:
    """A table for the screen's own level and each above it: metadata, label, predicted, p_<class>, n_cells.

    `mean` averages logits, which for a linear classifier is to classify the mean embedding. `vote` takes the
    most common class, and breaks ties by mean probability. Rows are in the order of `level_codes`.
    """
    tables = {}
    metadata = screen.metadata.assign(label=screen.labels)
    counts = (
        metadata["n_cells"]
        if "n_cells" in metadata
        else pd.Series(1 if screen.level == "cell" else pd.NA, metadata.index)
    )
    metadata = metadata.drop(
        columns=["n_cells", "predicted", *(f"p_{name}" for name in classes)], errors="ignore"
    )
    for level, codes in level_codes(screen):
        pooled, choice = pool_logits(logits, codes, pooling)
        probabilities = softmax(pooled / (temperatures or {}).get(level, 1.0), axis=1)
        table = pd.concat(
            [
                shared_metadata(metadata, codes, keep=["label", *_keys(screen, level)]),
                pd.Series(np.array(classes, dtype=object)[choice], name="predicted", dtype="string"),
                pd.DataFrame(probabilities, columns=[f"p_{name}" for name in classes]),
                counts.astype("Float64")
                .groupby(codes)
                .sum(min_count=1)
                .round()
                .astype("Int64")
                .rename("n_cells"),
            ],
            axis=1,
        )
        tables[level] = table
    return tables


def level_codes(screen: Screen) -> Iterator[tuple[str, np.ndarray]]:
    """Each level present, with the number of every row's group there, in order of first appearance."""
    for level in LEVELS[LEVELS.index(screen.level) :]:
        if level == "cell":
            yield level, np.arange(len(screen))
        elif level == "treatment":
            # Where nothing says what a well got, its class is all that tells treatments apart.
            table = screen.metadata[screen.design.treatment]
            unnamed = screen.labels.where(table[screen.design.perturbation].isna())
            yield level, group_codes(table.assign(_class=unnamed), [*table.columns, "_class"])
        else:
            yield level, group_codes(screen.metadata, _keys(screen, level))


def pool_logits(logits: np.ndarray, codes: np.ndarray, pooling: str) -> tuple[np.ndarray, np.ndarray]:
    """Each group's logits, and the position of its class."""
    if pooling == "mean":
        pooled = group_means(log_softmax(logits, axis=1), codes)
        return pooled, pooled.argmax(axis=1)
    probabilities = group_means(softmax(logits, axis=1), codes)
    votes = group_means(logits.argmax(axis=1)[:, None] == np.arange(logits.shape[1]), codes)
    leading = np.isclose(votes, votes.max(axis=1, keepdims=True), rtol=0, atol=1e-9)
    return np.log(probabilities.clip(1e-12)), np.where(leading, probabilities, -1).argmax(axis=1)


def group_means(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Groups × columns, for codes that run from 0 with no gap."""
    weights = 1 / np.bincount(codes)[codes]
    return csr_array((weights, (codes, np.arange(len(codes))))) @ values


def shared_metadata(metadata: pd.DataFrame, codes: np.ndarray, keep: list[str]) -> pd.DataFrame:
    """A row for each group, of the columns that are constant in all groups. Those in `keep` always stay,
    and are blank for a group in which they vary."""
    first = np.unique(codes, return_index=True)[1]
    table = metadata.iloc[first].reset_index(drop=True)
    if len(first) == len(metadata):
        return table
    for name in metadata.columns:
        values = pd.factorize(metadata[name])[0]
        varies = np.bincount(codes, values != values[first][codes]) > 0
        if varies.any():
            table = (
                table.assign(**{name: table[name].mask(varies)}) if name in keep else table.drop(columns=name)
            )
    return table


def _keys(screen: Screen, level: str) -> list[str]:
    return {"cell": IMAGE, "image": IMAGE, "well": WELL, "treatment": screen.design.treatment}[level]
