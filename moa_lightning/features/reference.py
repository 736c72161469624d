"""Which negative controls each plate is referred to."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from moa_lightning.errors import UserError, listing
from moa_lightning.screen.design import PLATE, WELL
from moa_lightning.screen.screen import group_codes, rows_by_code

log = logging.getLogger(__name__)

MIN_CONTROL_WELLS = 3  # the fewest whose median survives one bad well


@dataclass(frozen=True)
class Reference:
    """Positions of some rows of one plate, and of the control rows that they are compared with."""

    rows: np.ndarray
    controls: np.ndarray
    source: Literal["plate", "batch", "line"]


def plate_references(metadata: pd.DataFrame, is_control: np.ndarray) -> list[Reference]:
    """One for each plate: its own controls or, with too few, those of its batch, then of its cell line."""
    well = group_codes(metadata, WELL)
    line = group_codes(metadata, ["cell_line"])
    bare = ~np.isin(line, line[is_control])
    if bare.any():
        lines = listing(metadata["cell_line"][bare].unique())
        raise UserError(
            f"There are no negative control wells in cell line {lines}, and this model compares each plate "
            "with them. Name them with data.control= and check the plate map, or train a model without "
            "controls (data.control=null)."
        )
    plate, batch = group_codes(metadata, PLATE), group_codes(metadata, ["cell_line", "batch"])
    controls = np.flatnonzero(is_control)
    found = []
    for rows in rows_by_group(plate):
        own, of_batch, of_line = (controls[code[controls] == code[rows[0]]] for code in (plate, batch, line))
        if len(np.unique(well[own])) >= MIN_CONTROL_WELLS:
            found.append(Reference(rows, own, "plate"))
        elif len(np.unique(well[of_batch])) >= MIN_CONTROL_WELLS:
            found.append(Reference(rows, of_batch, "batch"))
        else:
            found.append(Reference(rows, of_line, "line"))
    return found


def references(metadata: pd.DataFrame, is_control: np.ndarray) -> Iterator[Reference]:
    """Every row once: each plate's treated rows, and each control well with itself left out.

    The only control well of a cell line has nothing else to be compared with, and keeps itself.
    """
    well = group_codes(metadata, WELL)
    for plate in plate_references(metadata, is_control):
        treated, own = plate.rows[~is_control[plate.rows]], plate.rows[is_control[plate.rows]]
        if len(treated):
            yield Reference(treated, plate.controls, plate.source)
        for positions in rows_by_group(well[own]):
            others = plate.controls[well[plate.controls] != well[own[positions[0]]]]
            yield Reference(own[positions], others if len(others) else plate.controls, plate.source)


def control_medians(values: np.ndarray, metadata: pd.DataFrame, is_control: np.ndarray) -> np.ndarray:
    """For each row, the median of its reference's well medians. Missing values are passed over."""
    well = group_codes(metadata, WELL)
    by_well = pd.DataFrame(values[is_control]).groupby(well[is_control]).median()
    wells, well_medians = by_well.index.to_numpy(), by_well.to_numpy()
    medians = np.empty_like(values)
    for plate in plate_references(metadata, is_control):
        used = np.unique(well[plate.controls])
        of_all, of_others = _medians(well_medians[np.searchsorted(wells, used)])
        medians[plate.rows] = of_all
        own = plate.rows[is_control[plate.rows] & np.isin(well[plate.rows], used)]
        medians[own] = of_others[np.searchsorted(used, well[own])]
    return medians


def control_means(
    values: np.ndarray, metadata: pd.DataFrame, is_control: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """For each row of `values`, the weighted mean of its reference. Missing values are passed over."""
    well = group_codes(metadata, WELL)
    controls = np.flatnonzero(is_control)
    wells, position = np.unique(well[controls], return_inverse=True)
    # Each well weighs the same, however many rows it has.
    shares = weights[controls] / np.bincount(position)[position]
    by_well = csr_array((shares, (position, np.arange(len(controls)))), dtype=float)
    sums, counts = by_well @ np.nan_to_num(values[controls]), by_well @ ~np.isnan(values[controls])
    means = np.empty_like(values)
    for plate in plate_references(metadata, is_control):
        used = np.searchsorted(wells, np.unique(well[plate.controls]))
        total, count = sums[used].sum(axis=0), counts[used].sum(axis=0)
        with np.errstate(all="ignore"):
            means[plate.rows] = total / count
            if len(used) > 1:
                own = plate.rows[is_control[plate.rows]]
                itself = np.searchsorted(wells, well[own])
                means[own] = (total - sums[itself]) / (count - counts[itself])
    return means


def report_borrowing(metadata: pd.DataFrame, is_control: np.ndarray) -> None:
    """Tell the user which plates are referred to other plates' controls."""
    found = plate_references(metadata, is_control)
    for source, whose in [("batch", "batch"), ("line", "cell line")]:
        plates = [metadata["plate"].iloc[plate.rows[0]] for plate in found if plate.source == source]
        if plates:
            log.warning(
                f"{len(plates)} of {len(found)} plates have fewer than {MIN_CONTROL_WELLS} negative control "
                f"wells, and are compared with those of their whole {whose}: {listing(plates, 8)}."
            )


def rows_by_group(codes: np.ndarray) -> list[np.ndarray]:
    """The positions of each group's rows, in the order of the codes."""
    return list(rows_by_code(codes).values())


def _medians(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's median, and for each row the median of the other rows, from one sort."""
    order = np.argsort(values, axis=0)  # NaN goes last
    ranked, rank = np.take_along_axis(values, order, 0), np.argsort(order, axis=0)
    count, column = np.isfinite(values).sum(0), np.arange(values.shape[1])
    of_all = (ranked[np.maximum(count - 1, 0) // 2, column] + ranked[count // 2, column]) / 2
    middle = [np.maximum(count - 2, 0) // 2, np.maximum(count - 1, 0) // 2]
    low, high = (ranked[np.minimum(at + (at >= rank), len(values) - 1), column] for at in middle)
    return of_all, np.where((rank < count) & (count > 1), (low + high) / 2, of_all)
