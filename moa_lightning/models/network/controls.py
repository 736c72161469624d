"""What each plate's negative controls look like. A control well is left out of its own reference."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from moa_lightning.features.reference import Reference, plate_references, rows_by_group
from moa_lightning.screen.design import PLATE, WELL
from moa_lightning.screen.screen import Screen, group_codes, sample_rows

CELLS_PER_WELL = 32  # of a control well: with more, wells would differ by more than their means' errors
PRIOR_CELLS = 16  # a plate's mean embedding leans on its line's, as if that were this many more cells

Summaries = dict[tuple[str, bytes], np.ndarray]  # by a plate's pixels and the rows that were read


@dataclass(frozen=True)
class Controls:
    """The wells of a screen, and the control cells that speak for them."""

    screen: Screen
    well: np.ndarray  # of each row
    wells: Screen  # the first row of each
    sample: np.ndarray  # positions of control cells
    cells: np.ndarray  # how many of those each well has
    plates: list[Reference]  # of wells

    @classmethod
    def of(cls, screen: Screen) -> "Controls":
        well = group_codes(screen.metadata, WELL)
        wells = screen.take(np.unique(well, return_index=True)[1])
        sample = sample_rows(screen, screen.is_control, CELLS_PER_WELL)
        cells = np.bincount(well[sample], minlength=len(wells))
        return cls(screen, well, wells, sample, cells, plate_references(wells.metadata, cells > 0))

    def sums(self, measure: Callable[[np.ndarray], np.ndarray], width: int, known: Summaries) -> np.ndarray:
        """Wells × width: the sums of what `measure` finds in the sample. A plate is measured only once."""
        crops = self.screen.crops
        assert crops is not None
        sums = np.zeros((len(self.wells), width))
        plate = group_codes(self.wells.metadata, PLATE)[self.well[self.sample]]
        for rows in (self.sample[positions] for positions in rows_by_group(plate)):
            wells, within = np.unique(self.well[rows], return_inverse=True)
            key = (crops.digests[crops.plate[rows[0]]], crops.row[rows].tobytes() + within.tobytes())
            if key not in known:
                values = measure(rows)
                known[key] = np.stack([values[own].sum(axis=0, dtype=float) for own in rows_by_group(within)])
            sums[wells] = known[key]
        return sums

    def brightness(self, sums: np.ndarray) -> np.ndarray:
        """For each well, its plate's control brightness and then the trust in it.

        Gain differs from plate to plate, so this is never borrowed: with no control of its own, trust is 0.
        """
        means, cells = self._of_others(sums, PLATE)
        return np.hstack([means, cells / (cells + 1)]).astype(np.float32)

    def centres(self, sums: np.ndarray) -> np.ndarray:
        """For each well, the mean embedding of its reference."""
        centres, others = self._of_others(sums, ["cell_line"])
        only = (self.cells > 0) & (others[:, 0] == 0)  # a line's one control well has only itself
        centres[only] = sums[only] / self.cells[only, None]
        for plate in self.plates:
            total = sums[plate.controls].sum(axis=0) - sums[plate.rows]
            cells = self.cells[plate.controls].sum() - self.cells[plate.rows, None]
            centres[plate.rows] = (total + PRIOR_CELLS * centres[plate.rows]) / (cells + PRIOR_CELLS)
        return centres.astype(np.float32)

    def _of_others(self, sums: np.ndarray, columns: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """For each well, the mean and the number of the control cells in the other wells of its group."""
        means, cells = np.zeros_like(sums), np.zeros((len(sums), 1))
        for wells in rows_by_group(group_codes(self.wells.metadata, columns)):
            cells[wells, 0] = self.cells[wells].sum() - self.cells[wells]
            means[wells] = (sums[wells].sum(axis=0) - sums[wells]) / np.maximum(cells[wells], 1)
        return means, cells
