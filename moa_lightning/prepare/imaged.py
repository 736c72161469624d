"""One plate of an export: its fields, channels and pixel size, checked before any work starts."""

import hashlib
import logging
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from moa_lightning.errors import UserError, listing, not_among
from moa_lightning.prepare.channels import unnamed
from moa_lightning.prepare.export import Export
from moa_lightning.prepare.names import plain_numbers
from moa_lightning.prepare.pixels import spread, stored_type
from moa_lightning.prepare.plates import Plates, name_or_select
from moa_lightning.prepare.reading import MAX_FIELD_SIDE, Header, Unreadable, read_header, read_planes

log = logging.getLogger(__name__)

FIELD = ["plate", "well", "site"]
PROBED_FILES = 20  # of a channel, before its header counts as unreadable


@dataclass(frozen=True)
class Field:
    """The files of each kept channel, by its name: a path and the page to take, for each z-plane."""

    files: dict[str, list[tuple[str, int]]]
    time: int | None  # where the files hold several

    def exists(self) -> bool:
        return all(files and Path(files[0][0]).exists() for files in self.files.values())

    def read(self, channels: list[str]) -> list[np.ndarray]:
        if missing := [name for name in channels if not self.files[name]]:
            raise Unreadable(f"channel {listing(missing)} is missing")
        opened: dict[str, np.ndarray] = {}
        projected = []
        for name in channels:
            planes: list[np.ndarray] = []
            for path, frame in self.files[name]:
                if frame < 0 or path not in opened:
                    opened = {path: read_planes(Path(path), frame >= 0, self.time)}
                if frame >= len(opened[path]):
                    raise Unreadable(f"channel {name} is missing from {path}")
                plane = opened[path][max(frame, 0)]
                if planes and plane.shape != planes[0].shape:
                    raise Unreadable(f"the z-planes of channel {name} differ in size")
                planes = [np.maximum(planes[0], plane)] if planes else [plane]
            projected.append(planes[0].astype(stored_type(planes[0].dtype), copy=False))
        if len({plane.shape for plane in projected}) > 1:
            raise Unreadable(f"its channels differ in size: {listing(plane.shape for plane in projected)}")
        if any(plane.dtype.kind == "f" and not np.isfinite(plane).all() for plane in projected):
            raise Unreadable("it has pixels that are not finite numbers")
        return projected


@dataclass(frozen=True)
class ImagedPlate:
    name: str
    files: pd.DataFrame  # its rows of `Export.files`
    fields: pd.DataFrame  # plate, well, site and the source's other metadata, in the plate's order
    channels: dict[int, str]
    pixel_size: float | None
    header: Header | None  # of its first readable file
    time: int | None

    @property
    def shape(self) -> tuple[int, int]:
        return (self.header.length("Y"), self.header.length("X")) if self.header else (0, 0)

    def open_fields(self, chosen: dict[str, int]) -> list[Field]:
        found = defaultdict(list)
        for well, site, channel, path, frame in self.files[
            ["well", "site", "channel", "path", "frame"]
        ].to_numpy():
            for number in [channel] if channel else chosen.values():
                found[well, site, number].append((path, frame if channel else number - 1))
        return [
            Field({name: found[well, site, number] for name, number in chosen.items()}, self.time)
            for well, site in self.fields[["well", "site"]].to_numpy()
        ]

    def fingerprint(self) -> list[object]:
        """Tells a repeated command from a plate imaged again, wherever the files have been moved."""
        files = self.files.sort_values(["well", "site", "channel", "z"])
        content = hashlib.sha256()
        paths = [path for path in map(Path, files["path"]) if path.exists()]
        for path in spread(paths, 6):
            parts = sorted(part for part in path.rglob("*") if part.is_file()) if path.is_dir() else [path]
            for part in parts:
                content.update(part.read_bytes())
        sizes = [path.stat().st_size for path in paths if path.is_file()]
        return [len(files), sizes, content.hexdigest()]


def imaged_plates(
    export: Export, plate: Plates, time: str | None, pixel_size: float | None
) -> list[ImagedPlate]:
    files = name_or_select(export.files, plate, fallback=Path(export.files["folder"].iloc[0]).name)
    return [
        _plate(str(name), rows, export.metadata, time, pixel_size) for name, rows in files.groupby("plate")
    ]


def _plate(
    name: str, files: pd.DataFrame, metadata: pd.DataFrame | None, time: str | None, pixel_size: float | None
) -> ImagedPlate:
    if files["time"].notna().any():
        points = files["time"].fillna("1")
        files = files[points == _time_point(name, list(points.unique()), time)]
    _check_imaged_once(name, files)
    headers = {number: _header(rows["path"]) for number, rows in files.groupby("channel")}
    header = next(filter(None, headers.values()), None)
    if header and (side := max(header.length("Y"), header.length("X"))) > MAX_FIELD_SIDE:
        raise UserError(
            f"The fields of plate {name} are {side:,} pixels wide, and the limit is {MAX_FIELD_SIDE:,}. "
            "Export single fields, not stitched wells."
        )
    inner_time = None
    if header and header.length("T") > 1:
        inner_time = int(_time_point(name, [str(n + 1) for n in range(header.length("T"))], time)) - 1

    stated = files["pixel_size"].median() if files["pixel_size"].notna().any() else None
    stated = stated or (header.optics.pixel_size if header else None)
    if stated and pixel_size and abs(pixel_size / stated - 1) > 0.02:
        log.warning(f"The files of plate {name} say {stated:.4g} µm a pixel. Using pixel_size={pixel_size}.")

    first = files.drop_duplicates(FIELD)
    fields = first[FIELD] if metadata is None else first[FIELD].join(metadata)
    order = fields.assign(
        length=fields["well"].str.len(), number=pd.to_numeric(fields["site"], errors="coerce")
    )
    fields = fields.loc[order.sort_values(["length", "well", "number", "site"]).index].reset_index(drop=True)
    return ImagedPlate(
        name, files, fields, _channels(files, headers), pixel_size or stated, header, inner_time
    )


def _time_point(plate: str, points: list[str], asked: str | None) -> str:
    if asked is None and len(points) > 1:
        raise UserError(
            f"Plate {plate} has {len(points)} time points "
            f"({listing(sorted(points, key=lambda t: (len(t), t)))}). Choose one with time=."
        )
    chosen = points[0] if asked is None else plain_numbers(pd.Series([asked])).iloc[0]
    if chosen not in points:
        raise not_among("time", asked, f"a time point of plate {plate}", points)
    return chosen


def _check_imaged_once(name: str, files: pd.DataFrame) -> None:
    key = ["well", "site", "channel", "z"]
    if files["acquisition"].nunique() > 1:
        both = files.dropna(subset="acquisition").drop_duplicates("acquisition")
    else:
        both = files[files.duplicated(key, keep=False)].sort_values(key)
    if both.empty:
        return
    one, other = both.iloc[0], both.iloc[1]
    if one["folder"] != other["folder"]:
        raise UserError(
            f"Plate {name} was imaged more than once: in {one['folder']} and in {other['folder']}. Give "
            "images= the one to use. To keep both, add them one at a time, each with a plate=NAME of its "
            "own."
        )
    raise UserError(
        f"{one['path']} and {other['path']} are both plate {name}, well {one['well']}, site {one['site']}, "
        "in the same channel. Move one away, or give a pattern= whose groups (plate, site, channel, z, "
        "time) tell them apart."
    )


def _header(paths: pd.Series) -> Header | None:
    existing = (path for path in map(Path, paths) if path.exists())
    for path, _ in zip(existing, range(PROBED_FILES), strict=False):
        try:
            return read_header(path)
        except Unreadable:
            continue  # it is listed when its field's turn comes
    return None


def _channels(files: pd.DataFrame, headers: dict[int, Header | None]) -> dict[int, str]:
    """Their numbers and names. The index or the file's name goes before the file's header."""
    if 0 in headers:
        count, stains = (headers[0].n_channels, headers[0].optics.stains) if headers[0] else (1, ())
        return {n + 1: stains[n] if len(stains) == count else unnamed(n + 1) for n in range(count)}
    stated = files.groupby("channel")["stain"].first().dropna()
    in_header = {
        n: found.optics.stains[0] for n, found in headers.items() if found and len(found.optics.stains) == 1
    }
    if len(set(in_header.values())) < len(in_header):  # one filter used twice, or the files were copied
        in_header = {}
    return {int(n): stated.get(n) or in_header.get(n) or unnamed(n) for n in headers}
