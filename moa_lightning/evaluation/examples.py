"""A few cells of the strongest treatments, beside controls, for the report."""

from pathlib import Path

import numpy as np
import pandas as pd

from moa_lightning.evaluation.calls import INACTIVE, TOO_FEW
from moa_lightning.evaluation.plates import Plate
from moa_lightning.files import whole
from moa_lightning.screen.design import Design
from moa_lightning.screen.screen import Screen

TREATMENTS, CELLS, WIDTH = 24, 6, 128


def write_examples(plates: list[Plate], wells: pd.DataFrame, design: Design, path: Path) -> None:
    """The calls take turns, each giving its strongest well of another compound. Cells are drawn at random."""
    stored = {(plate.line, plate.name): plate.rows for plate in plates if plate.rows and plate.rows.crops}
    shown = wells[~wells["call"].isin([INACTIVE, TOO_FEW]) & (wells["n_cells"] > 0)]
    shown = shown.sort_values("distance", ascending=False).drop_duplicates(["cell_line", design.perturbation])
    shown = shown.iloc[np.argsort(shown.groupby("call").cumcount(), kind="stable")[:TREATMENTS]]
    if not stored or not len(shown):
        path.unlink(missing_ok=True)
        return
    crops, example, is_control = [], [], []
    for position, line, name, well in shown[["cell_line", "plate", "well"]].itertuples():
        plate = stored[line, name]
        of_line = (other for (own, _), other in stored.items() if own == line and other.is_control.any())
        reference = plate if plate.is_control.any() else next(of_line, plate)
        for control, found in enumerate(
            [
                _sample(plate, (plate.metadata["well"] == well).to_numpy()),
                _sample(reference, reference.is_control),
            ]
        ):
            crops.append(found)
            example += [position] * len(found)
            is_control += [bool(control)] * len(found)
    assert plate.crops is not None
    with whole(path) as partial:
        np.savez_compressed(
            partial,
            crops=np.concatenate(crops),
            well=example,
            is_control=is_control,
            channels=plate.crops.geometry.channels,
        )


def _sample(plate: Screen, among: np.ndarray) -> np.ndarray:
    assert plate.crops is not None
    step = -(-max(plate.crops.geometry.size) // WIDTH)
    return plate.crops.read(np.random.default_rng(0).permutation(np.flatnonzero(among))[:CELLS])[
        ..., ::step, ::step
    ]
