"""The crop store: a Zarr group with one subgroup for each plate.

A plate is written in a hidden folder and then moved among the others, so it is there whole or not at
all, and any number of processes can add different plates.
"""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from moa_lightning.errors import UserError, listing
from moa_lightning.files import digest, read_json
from moa_lightning.screen.crops import Crops, Geometry, damaged, shard_path
from moa_lightning.screen.plate_writer import PlateWriter, write_group

FORMAT_VERSION = 1
MAX_CHANNELS = 8
MAX_CROP_SIZE = 1024
TEXT = pa.dictionary(pa.int32(), pa.string())
WORK = ".work"  # locks, and plates that are being written


class PlateTaken(UserError):
    """Another process is adding the plate, or just has."""


@dataclass(frozen=True)
class Plate:
    """A finished plate, as its manifest describes it."""

    folder: Path
    cell_line: str
    name: str
    n_cells: int
    source: str  # a digest of what it was made from: tells a repeated command from a name used twice
    pixels: str
    shard_bytes: list[int]

    def check(self) -> None:
        """Zarr would read a missing shard as zeros."""
        for number, size in enumerate(self.shard_bytes):
            path = Path(shard_path(self.folder, number))
            if not path.is_file() or path.stat().st_size != size:
                raise damaged(self.folder, f"{path.name} is missing or cut short")

    def table(self, name: str) -> pa.Table:
        """Text stays dictionary-encoded, as it is in the file: millions of cells share a few names."""
        path = self.folder / f"{name}.parquet"
        try:
            text = [column.name for column in pq.read_schema(path) if _is_text(column.type)]
            with pq.ParquetFile(path, read_dictionary=text) as file:
                return file.read(use_threads=False)
        except (OSError, pa.ArrowException) as error:
            raise damaged(self.folder, f"{name}.parquet cannot be read") from error


def is_store(path: Path) -> bool:
    try:
        return (path / "zarr.json").is_file() and "moa_lightning" in _attributes(path)
    except ValueError as error:
        raise UserError(f"{path / 'zarr.json'} is damaged ({error}). Restore it from a backup.") from error


def check_channels(names: Sequence[str]) -> None:
    if not 1 <= len(names) <= MAX_CHANNELS:
        raise UserError(
            f"A store holds 1 to {MAX_CHANNELS} channels, not {len(names)}. "
            "Choose some, as in 'channels={DNA:1,actin:3}'."
        )
    if len({name.casefold() for name in names}) < len(names):
        raise UserError(f"Two channels have the same name: {listing(names)}. Name each one with channels=.")


class Store:
    def __init__(self, path: Path) -> None:
        if not is_store(path):
            raise UserError(f"{path} is not a store. Make one with moa-prepare.")
        header = _attributes(path)["moa_lightning"]
        if header["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"{path} has format {header['format_version']}, from a newer moa_lightning. Upgrade to open "
                "it."
            )
        self.path = path
        self.geometry = Geometry.from_json(header["geometry"])
        self.simulated: bool = header["simulated"]

    @classmethod
    def create(
        cls, path: Path, geometry: Geometry, simulated: bool = False, adopt_scale: bool = False
    ) -> "Store":
        """Make an empty store, or open the one at `path` if its crops have this geometry.

        Jobs that start together each propose their own plate's scale. With `adopt_scale`, the first wins.
        """
        check_channels(geometry.channels)
        if max(geometry.size) > MAX_CROP_SIZE:
            raise UserError(f"Crops can be at most {MAX_CROP_SIZE} pixels wide, not {max(geometry.size)}.")
        # In this order, since another job may be creating the store right now.
        if (path.is_file() or any(path.glob("[!.]*"))) and not is_store(path):
            raise UserError(f"{path} exists and is not a store. Give another out=.")
        (path / WORK).mkdir(parents=True, exist_ok=True)
        with FileLock(path / WORK / "store.lock"):
            if not is_store(path):
                header = {
                    "format_version": FORMAT_VERSION,
                    "geometry": asdict(geometry),
                    "simulated": simulated,
                }
                write_group(path, {"moa_lightning": header})
            if not (path / "plates" / "zarr.json").exists():
                write_group(path / "plates", {})
        store = cls(path)
        if store.simulated != simulated:
            raise UserError(f"{path} cannot hold both simulated and real plates. Give another out=.")
        if adopt_scale and store.geometry.cut.get("mode") == geometry.cut.get("mode"):
            geometry = replace(store.geometry, channels=geometry.channels, dtype=geometry.dtype)
        _check_same(store, geometry, "the new plates")
        return store

    def plates(self) -> list[Plate]:
        return [_read_plate(folder) for folder in sorted((self.path / "plates").glob("[!.]*/"))]

    def has_plate(self, cell_line: str, name: str, source: str) -> bool:
        """Whether this plate is finished. Another plate under the same name is refused."""
        folder = self._folder(cell_line, name)
        if not folder.exists():
            return False
        plate = _read_plate(folder)
        if plate.source != source:
            raise self.name_taken(name)
        plate.check()
        return True

    def name_taken(self, name: str) -> UserError:
        return UserError(
            f"{self.path} already has a plate {name}, made from other images or settings. To keep both, "
            f"give the new one another name ('plate={{NEW:{name}}}'). To replace the old one, first delete "
            f"its folder in {self.path / 'plates'}."
        )

    @contextmanager
    def add_plate(self, cell_line: str, name: str, source: str) -> Iterator["PlateWriter"]:
        """The plate joins the store when the block ends without an error."""
        folder = self._folder(cell_line, name)
        partial = self.path / WORK / folder.name
        try:
            lock = FileLock(partial.with_suffix(".lock")).acquire(blocking=False)
        except Timeout:
            raise PlateTaken(
                f"Another process is adding plate {name} to {self.path}. Let it finish."
            ) from None
        with lock:
            if self.has_plate(cell_line, name, source):
                raise PlateTaken(f"Plate {name} is already in {self.path}.")
            shutil.rmtree(partial, ignore_errors=True)
            try:
                writer = PlateWriter(partial, self.geometry)
                yield writer
                writer.finish({"cell_line": cell_line, "name": name, "source": source})
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)

    def _folder(self, cell_line: str, name: str) -> Path:
        readable = re.sub(r"[^\w-]+", "_", name)[:60]
        return self.path / "plates" / f"{readable}-{digest([cell_line, name])[:8]}"


def read_stores(stores: Sequence[Store]) -> tuple[pd.DataFrame, Crops, pd.DataFrame | None]:
    """The table of cells, their crops, and the table of fields if any plate has one."""
    for store in stores[1:]:
        _check_same(store, stores[0].geometry, str(stores[0].path))
    plates = [plate for store in stores for plate in store.plates()]
    if not plates:
        raise UserError(f"{stores[0].path} has no finished plate. Run its moa-prepare command again.")
    names = pd.Series([f"{plate.name} ({plate.cell_line})" for plate in plates])
    if names.duplicated().any():
        raise UserError(f"These plates are in more than one store: {listing(names[names.duplicated()])}.")
    for plate in plates:
        plate.check()
    counts = [plate.n_cells for plate in plates]
    crops = Crops(
        stores[0].geometry,
        folders=tuple(plate.folder.resolve() for plate in plates),
        digests=tuple(plate.pixels for plate in plates),
        shard_bytes=tuple(plate.shard_bytes for plate in plates),
        plate=np.repeat(np.arange(len(plates), dtype=np.int32), counts),
        row=np.concatenate([np.arange(count, dtype=np.int32) for count in counts]),
    )
    imaged = [plate for plate in plates if (plate.folder / "fields.parquet").exists()]
    fields = _stack(imaged, "fields") if imaged else None
    if fields is not None and "left_out" in fields:  # a field that was not used is not a field with no cells
        fields = fields[~fields.pop("left_out").eq(True)].reset_index(drop=True)
    return _stack(plates, "cells"), crops, fields


def _stack(plates: list[Plate], name: str) -> pd.DataFrame:
    """Plates added at different times may have different columns, or text where another has numbers."""
    tables = [plate.table(name).replace_schema_metadata() for plate in plates]
    tables = [table for table in tables if table.num_rows] or tables[:1]
    text = {column.name for table in tables for column in table.schema if _is_text(column.type)}
    alike = [
        pa.table({key: _as_text(table[key]) if key in text else table[key] for key in table.column_names})
        for table in tables
    ]
    return pa.concat_tables(alike, promote_options="permissive").to_pandas()


def _is_text(kind: pa.DataType) -> bool:
    return pa.types.is_dictionary(kind) or kind in (pa.string(), pa.large_string())


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return column if column.type == TEXT else column.cast(pa.string()).dictionary_encode()


def _check_same(store: Store, geometry: Geometry, other: str) -> None:
    for key, value in asdict(geometry).items():
        if digest(value) != digest(held := getattr(store.geometry, key)):
            raise UserError(
                f"{store.path} has {key} {held}, but {other}: {value}. "
                f"Prepare them alike (like={store.path}), or keep them apart."
            )


def _read_plate(folder: Path) -> Plate:
    try:
        return Plate(folder, **_attributes(folder))
    except (OSError, ValueError, TypeError) as error:
        raise damaged(folder, "its manifest, zarr.json, cannot be read") from error


def _attributes(group: Path) -> dict[str, Any]:
    return read_json(group / "zarr.json").get("attributes", {})
