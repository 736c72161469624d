"""Which wells, or which of their cells, teach which class."""

import logging
from dataclasses import dataclass

import numpy as np
import pandas as pd

from moa_lightning.discovery.explore import Exploration
from moa_lightning.discovery.layout import is_library
from moa_lightning.discovery.relative import RelativeCells
from moa_lightning.errors import UserError, listing

log = logging.getLogger(__name__)

NEGATIVE = "negative"
FEWEST_WELLS = 2  # of a class, so that each can be scored by a model that the other taught
FEWEST_NEGATIVE = 5  # wells: one for each part of the split
MOST_CLASSES = 200


@dataclass(frozen=True)
class Labelling:
    classes: list[str]  # NEGATIVE first
    counts: np.ndarray  # wells × classes: labelled cells
    of_well: np.ndarray  # the class of a well's cells, where they have no label of their own; -1 for none
    of_label: np.ndarray | None  # the class of each of the cells' labels, where those are used
    cells: RelativeCells

    def of_cells(self, well: int) -> np.ndarray:
        at, cells = self.cells.position[well], self.cells.cells
        if self.of_label is None:
            return np.full(cells.counts[at], self.of_well[well])
        return np.append(self.of_label, self.of_well[well])[cells.label_numbers(at)]

    @property
    def well_classes(self) -> pd.Series:
        """The class of most of each well's labelled cells."""
        names = np.array(self.classes, object)[self.counts.argmax(1)]
        return pd.Series(names, dtype="string").where(self.counts.any(1))


def label_wells(cells: RelativeCells, exploration: Exploration, labels: pd.Series | None = None) -> Labelling:
    """`labels` has a class or nothing for each well. With None, the cells' own labels are used.

    The negative controls are the negative class, as is any label that most of them carry.
    """
    wells, spooled = exploration.screen, cells.cells
    sizes = np.where(cells.usable, spooled.counts[cells.position], 0)
    if labels is None:
        at = pd.Index(np.where(cells.usable, cells.position, -1 - np.arange(len(wells))))
        pairs = spooled.labelled.assign(well=at.get_indexer(spooled.labelled["well"])).query("well >= 0")
        pairs, given = pairs.assign(label=np.array(spooled.labels, object)[pairs["label"]]), spooled.labels
    else:
        pairs = pd.DataFrame({"well": range(len(wells)), "label": labels.to_numpy(object), "cells": sizes})
        pairs, given = pairs[(sizes > 0) & labels.notna()], list(labels.dropna().unique())
    of_controls = pairs[wells.is_control[pairs["well"]]].groupby("label")["cells"].sum()
    usual = of_controls.index[of_controls > sizes[wells.is_control].sum() / 2]
    negatives = {name.casefold() for name in [NEGATIVE, *wells.design.control, *usual]}
    n_wells = pairs["label"].value_counts()
    named = sorted(name for name in given if name.casefold() not in negatives)
    if thin := [name for name in named if n_wells.get(name, 0) < FEWEST_WELLS]:
        log.warning(f"Classes with fewer than {FEWEST_WELLS} living wells are left out: {listing(thin, 8)}.")
    classes = [NEGATIVE, *(name for name in named if name not in thin)]
    if len(classes) > MOST_CLASSES:
        raise UserError(
            f"There are {len(classes)} classes, and the limit is {MOST_CLASSES}. A class is a phenotype that "
            "several perturbations share: check classes= or data.label=."
        )
    number = {name: at for at, name in enumerate(classes)}
    number = {name: 0 if name.casefold() in negatives else number.get(name, -1) for name in given}
    pairs = pairs.assign(label=pairs["label"].map(number).astype(int))
    counts = np.zeros((len(wells), len(classes) + 1), int)  # the last column takes the classes left out
    np.add.at(counts, (pairs["well"], pairs["label"]), pairs["cells"])

    negative = wells.is_control & cells.usable
    if (lacking := FEWEST_NEGATIVE - (negative | (counts[:, 0] > 0)).sum()) > 0:
        negative |= _ordinary_wells(exploration, cells.usable & ~counts.any(1), lacking)
    counts[negative, 0] += (sizes - counts.sum(1))[negative]
    counts = counts[:, :-1]
    if labels is None:
        of_label = np.array([number[name] for name in given], int)
        return Labelling(classes, counts, np.where(negative, 0, -1), of_label, cells)
    return Labelling(classes, counts, np.where(counts.any(1), counts.argmax(1), -1), None, cells)


def active_wells(exploration: Exploration) -> np.ndarray:
    """Of a perturbation that is a hit at some doses or in some lines, only those; of any other, all."""
    wells, name = exploration.wells, exploration.screen.design.perturbation
    hit = np.append(exploration.treatments["hit"].to_numpy(bool), False)[exploration.treatment]
    return hit | ~wells[name].isin(wells.loc[hit, name]).to_numpy()


def _ordinary_wells(exploration: Exploration, free: np.ndarray, lacking: int) -> np.ndarray:
    """Stand-ins for negative controls: some wells of treatments that show no sign of an effect."""
    quiet = np.append(exploration.treatments["p"].to_numpy(float) > 0.5, False)[exploration.treatment]
    found = np.flatnonzero(free & quiet & is_library(exploration.screen))
    if len(found) < lacking:
        raise UserError(
            f"The negative class needs {FEWEST_NEGATIVE} wells. Name the negative controls "
            f"with data.control=, or give some wells the class {NEGATIVE}."
        )
    found = np.random.default_rng(0).permutation(found)
    found = found[: np.clip(len(found) // 5, FEWEST_NEGATIVE, 200)]
    log.info(f"For want of negative controls, the negative class has {len(found)} samples with no effect.")
    return np.isin(np.arange(len(free)), found)
