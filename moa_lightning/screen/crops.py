"""Reading crops in batches, straight from a store's shards.

A shard is its cells' Blosc frames and then an index, as Zarr's sharding codec lays them out. One read and
one decompression a cell, into the batch itself, is several times faster than a general Zarr reader. No
file stays open and no thread runs, so loader workers can be forked at any time.
"""

import os
import struct
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numcodecs import blosc

from moa_lightning.errors import UserError

blosc.use_threads = False  # its thread pool is global, and does not survive a fork

WORTH_COMPRESSING = 2 / 3  # of the raw size
READ_ONLY = os.O_RDONLY | getattr(os, "O_BINARY", 0)  # Windows would read text
INDEX_DTYPE = np.dtype("<u8")  # (offset, length) for each cell of a shard


@dataclass(frozen=True)
class Geometry:
    """What is the same for every crop of a store."""

    channels: tuple[str, ...]
    size: tuple[int, int]  # stored height and width, in pixels
    dtype: str
    pixel_size: float | None = None  # µm per stored pixel
    nuclei: str | None = None  # the channel that stains them
    cut: dict[str, Any] = field(default_factory=dict)  # how fields were cut, for `like=`; empty if pre-cut

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Geometry":
        return replace(cls(**saved), channels=tuple(saved["channels"]), size=tuple(saved["size"]))

    @property
    def shape(self) -> tuple[int, int, int]:
        return (len(self.channels), *self.size)

    @property
    def cells_per_shard(self) -> int:
        """As many as make about 64 MB before compression."""
        return int(np.clip(2**26 // (np.prod(self.shape) * np.dtype(self.dtype).itemsize), 1, 4096))


def shard_path(plate_folder: Path, number: int) -> str:
    return f"{plate_folder}/crops/c.{number}.0.0.0"


def encode_crop(crop: np.ndarray) -> bytes:
    """Decompressing doubles the cost of every read, so a crop that would shrink little is framed as it is."""
    crop = np.ascontiguousarray(crop)
    frame = blosc.compress(crop, b"lz4", 5, blosc.BITSHUFFLE)
    return frame if len(frame) < WORTH_COMPRESSING * crop.nbytes else blosc.compress(crop, b"lz4", 0)


@dataclass(frozen=True)
class Crops:
    """Some cells of one or more stores. Per-cell state is two integer arrays, which forks share."""

    geometry: Geometry
    folders: tuple[Path, ...]  # one for each plate
    digests: tuple[str, ...]  # of each plate's pixels: the key for anything derived from them
    shard_bytes: tuple[list[int], ...]  # of each plate's shards, as they were written
    plate: np.ndarray  # for each cell, its position in `folders`
    row: np.ndarray  # and its row there

    def __len__(self) -> int:
        return len(self.row)

    def take(self, rows: np.ndarray) -> "Crops":
        return replace(self, plate=self.plate[rows], row=self.row[rows])

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Cells × channels × height × width, in the stored type."""
        batch = np.empty((len(rows), *self.geometry.shape), self.geometry.dtype)
        per_shard = self.geometry.cells_per_shard
        for crop, plate, row in zip(batch, self.plate[rows].tolist(), self.row[rows].tolist(), strict=True):
            number, slot = divmod(row, per_shard)
            entry = self.shard_bytes[plate][number] - 16 * (per_shard - slot)
            try:
                _read_crop(shard_path(self.folders[plate], number), entry, crop)
            except (OSError, RuntimeError, ValueError, OverflowError, struct.error) as error:
                raise damaged(self.folders[plate], f"shard {number} cannot be read ({error})") from error
        return batch


def _read_crop(path: str, index_entry: int, crop: np.ndarray) -> None:
    """With the system's own calls: Path and file objects would take a third of the time."""
    shard = os.open(path, READ_ONLY)
    try:
        os.lseek(shard, index_entry, os.SEEK_SET)
        offset, length = struct.unpack("<QQ", os.read(shard, 16))
        os.lseek(shard, offset, os.SEEK_SET)
        frame = os.read(shard, min(length, 2 * crop.nbytes + 64))
    finally:
        os.close(shard)
    # Blosc trusts the sizes in a frame's header.
    if struct.unpack_from("<4xI4xI", frame) != (crop.nbytes, len(frame)):
        raise ValueError("a cell's data are not where its index says")
    blosc.decompress(frame, crop)


def damaged(plate_folder: Path, what: str) -> UserError:
    return UserError(
        f"Plate {plate_folder.name.rpartition('-')[0]} is damaged: {what}. Restore {plate_folder} from a "
        "backup, or delete that folder and add the plate again with moa-prepare."
    )
