"""Features for a store's cells: measured on first use, then read from the cache."""

import logging
import zipfile
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, cpu_count, delayed

from moa_lightning.errors import UserError
from moa_lightning.files import cache_folder, digest, read_json, whole
from moa_lightning.progress import progress
from moa_lightning.screen.crops import Crops
from moa_lightning.screen.screen import Screen

log = logging.getLogger(__name__)

VERSION = 1  # of segment and measure_crops: part of the cache's key
PIECE = 1024  # cells in a file of the cache: an interrupted job loses no more for each core
BATCH_PIXELS = 2**19  # in each channel


@dataclass(frozen=True)
class _Piece:
    path: Path
    crops: Crops

    def load(self) -> tuple[list[str], np.ndarray] | None:
        """The features' names, and features × cells; None if the file is absent or damaged."""
        try:
            with self.path.open("rb") as file, np.load(file) as saved:
                return saved["names"].tolist(), saved["values"]
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            return None

    def measure(self) -> None:
        from moa_lightning.prepare.measure_crops import measure_crops  # a full cache needs no cp_measure

        geometry, rows = self.crops.geometry, np.arange(len(self.crops))
        n_batches = min(len(rows), -(-len(rows) * geometry.size[0] * geometry.size[1] // BATCH_PIXELS))
        batches = [
            measure_crops(self.crops.read(batch), geometry.channels, geometry.nuclei)
            for batch in np.array_split(rows, n_batches)
        ]
        values = np.hstack([np.array(list(batch.values())) for batch in batches])
        with whole(self.path) as partial:
            np.savez(partial, names=list(batches[0]), values=values)


def measured(screen: Screen) -> Screen:
    """The screen with features of each crop's centre cell. A screen that has features comes back as it is."""
    if screen.features is not None:
        return screen
    if screen.crops is None or not len(screen):
        raise UserError(f"{screen.name} has no cells to measure.")
    crops = screen.crops
    places = pd.DataFrame({"plate": crops.plate, "piece": crops.row // PIECE})
    wanted = [(_piece(crops, *key), rows) for key, rows in places.groupby(["plate", "piece"]).indices.items()]
    _measure(list({piece.path: piece for piece, _ in wanted if piece.load() is None}.values()))
    features = None
    for piece, rows in wanted:
        if (saved := piece.load()) is None:
            raise UserError(f"{piece.path} was removed while it was in use. Run the command again.")
        names, values = saved
        features = np.empty((len(names), len(screen)), np.float32) if features is None else features
        features[:, rows] = values[:, crops.row[rows] % PIECE]
    assert features is not None
    if empty := int(np.isnan(features[0]).sum()):
        log.info(
            f"{empty:,} of {len(screen):,} crops have no cell at their centre; their features are missing."
        )
    return replace(screen, features=pd.DataFrame(features.T, columns=names, copy=False))


def _piece(crops: Crops, plate: int, number: int) -> _Piece:
    key = digest([VERSION, version("cp_measure"), crops.digests[plate], asdict(crops.geometry)])
    n_cells = read_json(crops.folders[plate] / "zarr.json")["attributes"]["n_cells"]
    rows = np.arange(number * PIECE, min((number + 1) * PIECE, n_cells), dtype=np.int32)
    path = cache_folder() / "measured" / key / f"{number}.npz"
    return _Piece(path, replace(crops, plate=np.full(len(rows), plate, np.int32), row=rows))


def _measure(pieces: list[_Piece]) -> None:
    if not pieces:
        return
    n_cells = sum(len(piece.crops) for piece in pieces)
    log.info(f"Measuring {n_cells:,} cells, once, into {pieces[0].path.parents[1]}")
    # The first call after installing compiles cp_measure, for half a minute; workers then find that done.
    first, *rest = sorted(pieces, key=lambda piece: len(piece.crops))
    first.measure()
    pixels = (n_cells - len(first.crops)) * np.prod(first.crops.geometry.shape)
    workers = int(np.clip(pixels // 2**25, 1, cpu_count()))  # one takes some seconds to start
    jobs = Parallel(workers, return_as="generator_unordered")(delayed(piece.measure)() for piece in rest)
    for _ in progress(jobs, "Measuring", len(rest)):
        pass
