"""Pre-cut crops into a store."""

import hashlib
import logging
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from moa_lightning.errors import UserError, listing
from moa_lightning.prepare.channels import Channels, choose_channels, in_order_of, nuclear_channel, unnamed
from moa_lightning.prepare.like import Template, find_template
from moa_lightning.prepare.pixels import fit_centre, resample, spread, stored_type
from moa_lightning.prepare.plates import Identity, PlateMaps, Plates, add_plates, name_or_select
from moa_lightning.prepare.precut_sources import Precut, open_precut
from moa_lightning.prepare.reading import Unreadable
from moa_lightning.progress import progress
from moa_lightning.screen.crops import Geometry, encode_crop
from moa_lightning.screen.plate_writer import PlateWriter
from moa_lightning.screen.screen import group_codes
from moa_lightning.screen.store import Store

log = logging.getLogger(__name__)

SAMPLED_CROPS = 200  # that decide the store's size and type


def import_crops(
    crops: Path | str | None,
    cells: Path | str | None,
    out: Path | str,
    *,
    channels: Channels = None,
    nuclei: str = "DNA",
    pixel_size: float | None = None,
    plate: Plates = None,
    pattern: str | None = None,
    like: Path | str | None = None,
    platemaps: PlateMaps | None = None,
    dry_run: bool = False,
) -> Store | None:
    """Add the crops to the store at `out`, plate by plate. The keywords are `moa-prepare`'s keys."""
    out, platemaps = Path(out), platemaps or PlateMaps()
    crops, cells = (None if path is None else Path(path) for path in (crops, cells))
    source = open_precut(crops, cells, platemaps.columns, platemaps.design.label, pattern)
    sample = _sample(source)
    template = find_template(like, out)
    chosen = choose_channels(channels, {n: unnamed(n) for n in range(1, len(sample[0]) + 1)})
    if template:
        chosen = in_order_of(chosen, template.geometry.channels, template.name)
    geometry = _geometry(sample, tuple(chosen), nuclei, pixel_size, template)
    table = name_or_select(source.cells, plate, fallback=Path(crops or cells or "").resolve().stem)
    table = _with_wells(platemaps.join(table))
    plates = [rows for _, rows in table.groupby(group_codes(table, _present(table, "cell_line", "plate")))]
    log.info(
        f"{len(table):,} crops on {len(plates)} plate(s), stored as {geometry.size[0]}×{geometry.size[1]} "
        f"{geometry.dtype} with the channels {listing(chosen)}."
    )
    if dry_run:
        return None

    store = Store.create(out, geometry)
    zoom = pixel_size / geometry.pixel_size if pixel_size and geometry.pixel_size else 1.0
    identities = [Identity.of(rows, _fingerprint(source, rows), [chosen, zoom]) for rows in plates]
    fitter = _Fitter(geometry, [number - 1 for number in chosen.values()], len(sample[0]), zoom)

    def write(position: int, writer: PlateWriter) -> None:
        numbers = progress(plates[position].index, f"Plate {identities[position].name}")
        writer.add_frames(encode_crop(fitter.fit(source, number)) for number in numbers)
        writer.add_cells(plates[position])

    add_plates(store, identities, write)
    if fitter.refitted:
        log.warning(
            f"{fitter.refitted:,} crops had another size than the store's, and were padded or trimmed about "
            "their centre."
        )
    return store


class _Fitter:
    """Gives each crop the store's channels, scale and size."""

    def __init__(self, geometry: Geometry, kept: list[int], n_channels: int, zoom: float) -> None:
        self.geometry, self.kept, self.n_channels, self.zoom = geometry, kept, n_channels, zoom
        self.refitted = 0

    def fit(self, source: Precut, number: int) -> np.ndarray:
        crop = _read(source, number)
        if len(crop) != self.n_channels or stored_type(crop.dtype) != self.geometry.dtype:
            raise _bad_crop(
                number,
                f"it has {len(crop)} channels of {crop.dtype}, but others {self.n_channels} of "
                f"{self.geometry.dtype}",
            )
        crop = crop[self.kept].astype(self.geometry.dtype, copy=False)
        if crop.dtype.kind == "f" and not np.isfinite(crop).all():
            raise _bad_crop(number, "it has pixels that are not finite numbers")
        size = (max(1, round(crop.shape[1] * self.zoom)), max(1, round(crop.shape[2] * self.zoom)))
        if size != crop.shape[1:]:
            crop = np.stack([resample(plane, size) for plane in crop])
        self.refitted += size != self.geometry.size
        return fit_centre(crop, self.geometry.size)


def _read(source: Precut, number: int) -> np.ndarray:
    try:
        return source.read(number)
    except Unreadable as error:
        raise _bad_crop(number, str(error)) from error


def _bad_crop(number: int, why: str) -> UserError:
    return UserError(
        f"Crop {number + 1} cannot be used: {why}. Mend or remove it, and run the command again."
    )


def _sample(source: Precut) -> list[np.ndarray]:
    if source.cells.empty:
        raise UserError("The table of cells has no rows.")
    return [_read(source, number) for number in spread(source.cells.index, SAMPLED_CROPS)]


def _fingerprint(source: Precut, rows: pd.DataFrame) -> list[object]:
    """Tells plates apart by some of their pixels, wherever the files have been moved."""
    sampled = hashlib.sha256()
    for number in spread(rows.index, 16):
        sampled.update(_read(source, number).tobytes())
    return [len(rows), sampled.hexdigest()]


def _geometry(
    sample: list[np.ndarray],
    channels: tuple[str, ...],
    nuclei: str,
    pixel_size: float | None,
    template: Template | None,
) -> Geometry:
    sizes = Counter(crop.shape[1:] for crop in sample)
    height, width = np.max(list(sizes), axis=0).tolist()
    dtype = stored_type(sample[0].dtype)
    if template is None:
        return Geometry(channels, (height, width), dtype, pixel_size, nuclear_channel(nuclei, channels))
    like = template.geometry
    if len(sizes) == 1 and (height, width) != like.size and not (pixel_size and like.pixel_size):
        advice = "Give pixel_size=, in µm." if like.pixel_size else "Resize them to match."
        raise UserError(
            f"These crops are {height}×{width} pixels and those of {template.name} are "
            f"{like.size[0]}×{like.size[1]}, and it is not known whether their scales differ. {advice}"
        )
    return replace(like, dtype=dtype, pixel_size=like.pixel_size or pixel_size)


def _present(table: pd.DataFrame, *names: str) -> list[str]:
    return [name for name in names if name in table]


def _with_wells(table: pd.DataFrame) -> pd.DataFrame:
    """Splits keep wells whole. With none, the narrowest group that a well cannot straddle stands in."""
    if "well" in table:
        if (blank := table["well"].isna()).any():
            raise UserError(f"The table of cells has no well in row {listing(table.index[blank] + 1, 5)}.")
        return table
    # A column `image` may also name each crop's own file, and then keeps nothing together.
    sources = [name for name in _present(table, "folder", "image") if not table[name].is_unique]
    if stand_ins := sources or _present(table, "compound", "concentration"):
        what, codes = " and ".join(stand_ins), group_codes(table, stand_ins)
        log.warning(f"No wells are given, so cells of the same {what} stay together when the data are split.")
    else:
        what, codes = "cell", table.index.to_numpy()
        log.warning(
            "No wells are given, so each cell is split on its own. Cells of one well will be in both "
            "training and test, and scores will be higher than on new wells. Give a well column, or "
            "pattern= if the file names hold the wells."
        )
    return table.assign(well=[f"group {code + 1}" for code in codes], grouped_by=what)
