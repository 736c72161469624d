"""Choosing whole groups of images, stratified by class, as a pure function of their names and a seed."""

from collections import Counter

import numpy as np
import pandas as pd

from moa_lightning.screen.design import IMAGE, PLATE, WELL
from moa_lightning.screen.screen import Screen, group_codes, sample_rows

SAMPLED_CELLS = 100_000
GROUPINGS = {"well": WELL, "image": IMAGE, "plate": PLATE, "batch": ["batch"], "compound": ["compound"]}


def images_of(screen: Screen) -> pd.DataFrame:
    """What splits are made of: a row for each image, with its batch, compound, label and `control`.

    An image whose cells have labels of their own has a row for each, the rarest first.
    """
    table = screen.metadata[[*IMAGE, "batch"]].assign(
        compound=screen.metadata[screen.design.perturbation], label=screen.labels, control=screen.is_control
    )
    table = table.drop_duplicates([*IMAGE, "label"]).astype(
        dict.fromkeys([*IMAGE, "batch", "compound"], "string")
    )
    n_images = table.groupby("label")["label"].transform("size")
    return table.assign(n=n_images).sort_values([*IMAGE, "n", "label"]).drop(columns="n")


def bounded_sample(screen: Screen, among: np.ndarray, most: int) -> np.ndarray:
    """Up to `most` cells of each well, and fewer on a large screen, so that the embeddings fit in memory."""
    if screen.level != "cell":
        return np.flatnonzero(among)
    wells = len(np.unique(group_codes(screen.metadata, WELL)[among]))
    return sample_rows(screen, among, int(np.clip(SAMPLED_CELLS // max(wells, 1), 4, most)))


def lottery(names: pd.DataFrame, seed: int, purpose: str) -> np.ndarray:
    """A random number for each row that follows from its values alone, not from its place in the table."""
    salted = names.astype("string").assign(_salt=f"{seed} {purpose}")
    mixed = pd.util.hash_pandas_object(salted, index=False).to_numpy()
    return pd.util.hash_array(mixed)


def choose_share(
    images: pd.DataFrame, group_by: str, share: float, seed: int, purpose: str, least: int
) -> pd.Index:
    """About `share` of each class's groups in each line, and `least` where it can spare them.

    Every class keeps a group among the rest. A group of several classes counts for its rarest.
    """
    codes, members = _groups(images, group_by, seed, purpose)
    left = Counter(members["label"])
    classes_of: dict[int, list[str]] = {}
    for group, label in zip(members["group"], members["label"], strict=True):
        classes_of.setdefault(group, []).append(label)
    rarest = members.assign(n=members["label"].map(left)).sort_values(["n", "label"]).drop_duplicates("group")

    chosen = []
    for _, stratum in rarest.sort_values("ticket").groupby(["cell_line", "label"]):
        # The first ticket rounds the quota up or down, so that small classes add up to the share.
        quota = max(
            least, int(share * len(stratum) + (0.5 if least else stratum["ticket"].iloc[0] % 1000 / 1000))
        )
        for group in stratum["group"]:
            if quota and all(left[label] > 1 for label in classes_of[group]):
                left.subtract(classes_of[group])
                chosen.append(group)
                quota -= 1
    return images.index[np.isin(codes, chosen)]


def choose_balanced(images: pd.DataFrame, group_by: str, share: float, seed: int) -> pd.Index:
    """The same number of groups of every class, at least one: about `share` of all the groups."""
    codes, members = _groups(images, "image" if group_by == "image" else "well", seed, "tune")
    each = max(1, round(share * len(members) / members["label"].nunique()))
    return images.index[np.isin(codes, members.sort_values("ticket").groupby("label").head(each)["group"])]


def deal(images: pd.DataFrame, column: str, most: int | None, seed: int) -> list[list[str]]:
    """The values of `column`, one to a fold or in `most` folds that each take from every class."""
    values = images.dropna(subset=column).sort_values("label").drop_duplicates(column)
    if most is None or most >= len(values):
        return [[value] for value in sorted(values[column])]
    ordered = values.assign(ticket=lottery(values[[column]], seed, "folds")).sort_values(["label", "ticket"])
    return [sorted(ordered[column].iloc[fold::most]) for fold in range(most)]


def _groups(images: pd.DataFrame, group_by: str, seed: int, purpose: str) -> tuple[np.ndarray, pd.DataFrame]:
    """Each image's group, and a row for each class in each group."""
    keys = images[GROUPINGS[group_by]]
    if group_by == "compound":  # controls, and wells that name no compound, would make one vast group
        keys = keys.join(images[WELL].where(images["control"] | images["compound"].isna()))
    codes = group_codes(keys, list(keys.columns))
    members = images[["cell_line", "label"]].assign(group=codes, ticket=lottery(keys, seed, purpose))
    if group_by in ("batch", "compound"):  # these span lines
        members["cell_line"] = ""
    return codes, members.drop_duplicates(["group", "label"])
