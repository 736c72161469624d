"""Writing one plate of a store, as Zarr's third format lays it out."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from moa_lightning.files import write_json
from moa_lightning.screen.crops import INDEX_DTYPE, Geometry, encode_crop, shard_path


class PlateWriter:
    """Takes a plate's cells in any number of pieces, and holds at most one shard of them in memory."""

    def __init__(self, folder: Path, geometry: Geometry) -> None:
        self.folder = folder  # other files that belong to the plate may be put here
        self.fields: pd.DataFrame | None = None  # set it for cells found in fields: one row for each field
        self._geometry = geometry
        self._tables: list[pd.DataFrame] = []
        self._frames: list[bytes] = []
        self._shard_bytes: list[int] = []
        self.n_cells = 0
        self._pixels = hashlib.sha256()
        (folder / "crops").mkdir(parents=True)

    def append(self, crops: np.ndarray, cells: pd.DataFrame) -> None:
        if crops.shape[1:] != self._geometry.shape or crops.dtype != self._geometry.dtype:
            raise ValueError(f"{crops.dtype} crops of shape {crops.shape[1:]} do not fit {self._geometry}")
        self.add_frames(map(encode_crop, crops))
        self.add_cells(cells)

    def add_frames(self, frames: Iterable[bytes]) -> None:
        """Crops that have been through `encode_crop`."""
        for frame in frames:
            self._frames.append(frame)
            self.n_cells += 1
            if len(self._frames) == self._geometry.cells_per_shard:
                self._write_shard()

    def add_cells(self, cells: pd.DataFrame) -> None:
        """Their rows, in the same order."""
        self._tables.append(cells)

    def finish(self, identity: dict[str, str]) -> None:
        if (rows := sum(map(len, self._tables))) != self.n_cells:
            raise ValueError(f"{self.n_cells} crops were given, but {rows} rows")
        if self._frames:
            self._write_shard()
        filled = [table for table in self._tables if len(table)] or self._tables or [pd.DataFrame()]
        pd.concat(filled, ignore_index=True).to_parquet(self.folder / "cells.parquet", index=False)
        if self.fields is not None:
            self.fields.to_parquet(self.folder / "fields.parquet", index=False)
        write_json(_array_metadata(self._geometry, self.n_cells), self.folder / "crops" / "zarr.json")
        counted = {"n_cells": self.n_cells, "shard_bytes": self._shard_bytes}
        write_group(self.folder, identity | counted | {"pixels": self._pixels.hexdigest()[:16]})
        for path in filter(Path.is_file, self.folder.rglob("*")):  # a power cut must not empty a listed plate
            with path.open("r+b") as file:
                os.fsync(file.fileno())

    def _write_shard(self) -> None:
        lengths = np.array([len(frame) for frame in self._frames])
        index = np.full((self._geometry.cells_per_shard, 2), 2**64 - 1, INDEX_DTYPE)  # Zarr's "no chunk"
        index[: len(lengths)] = np.column_stack([lengths.cumsum() - lengths, lengths])
        with Path(shard_path(self.folder, len(self._shard_bytes))).open("wb") as shard:
            for frame in self._frames:
                shard.write(frame)
                self._pixels.update(frame)
            shard.write(index.tobytes())
            self._shard_bytes.append(shard.tell())
        self._frames = []


def write_group(folder: Path, attributes: dict[str, Any]) -> None:
    write_json({"zarr_format": 3, "node_type": "group", "attributes": attributes}, folder / "zarr.json")


def _array_metadata(geometry: Geometry, n_cells: int) -> dict[str, Any]:
    little_endian = {"name": "bytes", "configuration": {"endian": "little"}}
    blosc = {"cname": "lz4", "clevel": 5, "shuffle": "bitshuffle", "blocksize": 0}
    blosc["typesize"] = np.dtype(geometry.dtype).itemsize
    sharding = {
        "chunk_shape": [1, *geometry.shape],
        "codecs": [little_endian, {"name": "blosc", "configuration": blosc}],
        "index_codecs": [little_endian],
        "index_location": "end",
    }
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": [n_cells, *geometry.shape],
        "dimension_names": ["cell", "channel", "y", "x"],
        "data_type": geometry.dtype,
        "fill_value": 0,
        "chunk_grid": {
            "name": "regular",
            "configuration": {"chunk_shape": [geometry.cells_per_shard, *geometry.shape]},
        },
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
    }
