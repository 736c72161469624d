"""Opening, splitting and sampling at the paper's 600,000 cells and ten times that, and the workers' memory.

The stores are synthetic, with crops of 8 pixels.

    python scripts/bench_scale.py
"""

import logging
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from moa_lightning import Split, make_model, open_screen
from moa_lightning.models.network.cells import Cells
from moa_lightning.models.network.datamodule import CropDataModule
from moa_lightning.models.network.hardware import Hardware
from moa_lightning.models.network.intake import Intake
from moa_lightning.models.network.pixels import Match
from moa_lightning.screen.crops import Geometry, encode_crop
from moa_lightning.screen.store import Store
from moa_lightning.training.splits import make_split, parts_of

GEOMETRY = Geometry(("DNA",), (8, 8), "uint8")


def write_store(path: Path, plates: int) -> None:
    """384 wells × 4 sites × 49 cells on each plate, in 8 cell lines."""
    well = np.repeat(np.arange(384), 4 * 49)
    cells = pd.DataFrame(
        {
            "well": [f"{chr(65 + number // 24)}{number % 24 + 1:02}" for number in well],
            "site": (np.arange(len(well)) % 4 + 1).astype(str),
            "compound": np.where(well % 12 == 0, "DMSO", np.char.add("c", (well % 96).astype(str))),
            "moa": np.char.add("m", (well % 8).astype(str)),
        }
    )
    store, frame = Store.create(path, GEOMETRY), encode_crop(np.ones(GEOMETRY.shape, np.uint8))
    for plate in range(plates):
        with store.add_plate(f"L{plate % 8}", f"P{plate}", "") as writer:
            writer.add_frames([frame] * len(cells))
            writer.add_cells(cells.assign(cell_line=f"L{plate % 8}", plate=f"P{plate}"))


def measure(path: Path) -> None:
    times = [time.perf_counter()]
    screen = open_screen(path)
    times.append(time.perf_counter())
    part = parts_of(screen, make_split(screen, "loco_cellline", "L0", Split(), 0))
    times.append(time.perf_counter())
    intake = Intake(make_model().recipe, Match.between(GEOMETRY, GEOMETRY, ""))
    cells = Cells(screen, intake, Hardware("cpu", workers=2), with_controls=True)
    data = CropDataModule(cells, sorted(screen.labels.dropna().unique()), part == "train", part == "val", 0)
    draws = list(data.sampler)
    times.append(time.perf_counter())
    opening, splitting, sampling = np.diff(times)

    private = []
    for number, _ in enumerate(
        data.batches.in_order(np.concatenate([rows for rows, _ in draws[:4000]]), 32, cells.hardware)
    ):
        if number in (200, 3900):
            private.append(max(child.memory_full_info().uss for child in psutil.Process().children()) / 1e6)
    print(
        f"{len(screen):>9,} cells: open {opening:.1f} s, split {splitting:.1f} s, sample {sampling:.1f} s; "
        f"a worker's own memory {private[0]:.0f} MB at batch 200 and {private[1]:.0f} MB at batch 3,900"
    )


def main() -> None:
    logging.disable(logging.WARNING)
    for plates in (8, 80):
        with tempfile.TemporaryDirectory() as scratch:
            write_store(Path(scratch, "store.zarr"), plates)
            measure(Path(scratch, "store.zarr"))


if __name__ == "__main__":
    main()
