"""Which labels an experiment believes."""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd

from moa_lightning.errors import UserError, listing
from moa_lightning.evaluation.activity import inactive_doses
from moa_lightning.models.interface import Model
from moa_lightning.screen.aggregate import LEVELS
from moa_lightning.screen.design import IMAGE, WELL
from moa_lightning.screen.screen import Screen, group_codes
from moa_lightning.training.groups import bounded_sample

log = logging.getLogger(__name__)

CELLS_PER_WELL = 16  # enough to tell whether a dose does anything


def with_real_controls(screen: Screen) -> Screen:
    """A screen in which no well is a control is trained on as one that has none."""
    design = screen.design
    if not design.control or screen.is_control.any():
        return screen
    log.warning(
        f"No well has {design.perturbation} {listing(design.control)}, so plates are not compared with their "
        "controls. If there are some, name them with data.control=."
    )
    return replace(screen, design=replace(design, control=()))


def without_several(screen: Screen) -> tuple[Screen, list[str]]:
    """A row of several classes (`a|b`) counts as unlabelled: it is predicted, but never taught or scored."""
    several = [name for name in screen.labels.dropna().unique() if "|" in name]
    if not several:
        return screen, []
    log.warning(
        f"Rows with several classes are predicted, but not trained on or scored: {listing(several, 8)}."
    )
    labels = screen.metadata[screen.design.label]
    return _relabelled(screen, labels.mask(labels.isin(several))), several


def check_level(screen: Screen, model: Model) -> None:
    """A median of rows with unlike labels has none, so a model of medians would pass over all those rows."""
    level = getattr(model.recipe, "level", "cell")
    if "mixed_labels" in screen.metadata:  # its medians were taken while it was read
        raise UserError(
            f"{screen.design.label} differs within some {screen.level}s of {screen.name}, whose medians "
            "therefore have no class. Add model.level=cell."
        )
    if LEVELS.index(level) <= LEVELS.index(screen.level):
        return
    keys = IMAGE if level == "image" else WELL
    groups = screen.metadata[keys].assign(label=screen.labels).drop_duplicates()
    if (mixed := groups.duplicated(keys)).any():
        raise UserError(
            f"{model.name} takes a median of each {level}, but {screen.design.label} differs within "
            f"{' '.join(groups.loc[mixed, keys].iloc[0])}. Add model.level={screen.level}."
        )


def of_one_compound(screen: Screen) -> list[str]:
    """The classes that cannot be told from a compound, since they have only one."""
    if screen.design.label == screen.design.perturbation:
        return []
    compounds = screen.metadata[screen.design.perturbation].mask(screen.is_control)
    counts = compounds.groupby(screen.labels).nunique()
    lone = sorted(counts.index[counts == 1])
    if lone:
        log.info(f"One {screen.design.perturbation} stands for the whole class in: {listing(lone, 8)}.")
    return lone


def shuffled(screen: Screen, seed: int) -> Screen:
    """The labels dealt out again among the labelled wells."""
    labels = screen.labels
    rows = np.flatnonzero(labels.notna())
    _, first, well = np.unique(
        group_codes(screen.metadata, WELL)[rows], return_index=True, return_inverse=True
    )
    labels.iloc[rows] = np.random.default_rng(seed).permutation(labels.to_numpy()[rows[first]])[well]
    # Where the label is also the perturbation, the controls must keep their name.
    return _relabelled(screen, labels.fillna(screen.metadata[screen.design.label].astype("string")))


def inactive_rows(model: Model, screen: Screen, part: np.ndarray) -> np.ndarray:
    """A mask of the training side's low doses that do nothing. It never takes a whole class."""
    inactive = np.zeros(len(screen), bool)
    taught = np.isin(part, ["train", "val"]) & ~screen.is_control
    doses = screen.metadata.loc[taught, screen.design.treatment].drop_duplicates().dropna()
    has_series = doses.duplicated(["cell_line", screen.design.perturbation]).any()
    if not (model.skips_inactive and has_series and screen.is_control.any()):
        return inactive
    rows = bounded_sample(screen, taught | screen.is_control, CELLS_PER_WELL)
    sample = screen.take(rows)
    well = group_codes(screen.metadata, WELL)
    inactive = taught & np.isin(well, well[rows[inactive_doses(sample, model.profiles(sample))]])
    labels = screen.labels
    return inactive & labels.isin(labels[(part == "train") & ~inactive]).to_numpy(bool)


def _relabelled(screen: Screen, labels: pd.Series) -> Screen:
    return replace(screen, metadata=screen.metadata.assign(**{screen.design.label: labels}))
