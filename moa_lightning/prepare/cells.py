"""From one field's files to its cells."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from moa_lightning.prepare.cutting import crop_corners, cut_crop, tile_centres
from moa_lightning.prepare.illumination import Correction
from moa_lightning.prepare.imaged import Field
from moa_lightning.prepare.nuclei import NONE, Nuclei, find_nuclei
from moa_lightning.prepare.pixels import resample
from moa_lightning.prepare.quality import Quality, measure_quality
from moa_lightning.prepare.reading import Unreadable, read_header
from moa_lightning.screen.crops import Geometry, encode_crop


@dataclass(frozen=True)
class Scale:
    """Of a plate."""

    zoom: float  # stored pixels for each of its own
    shape: tuple[int, ...]  # of the field that the zoom was worked out for
    stated: float | None  # that field's pixel size by its header, unless the user gave one

    def zoom_of(self, shape: tuple[int, ...], path: Path) -> float:
        """A field of another size may have been binned otherwise."""
        own = read_header(path).optics.pixel_size if self.stated and shape != self.shape else None
        return self.zoom * own / self.stated if own and self.stated else self.zoom


@dataclass(frozen=True)
class Examined:
    """All that can be known of a field without the rest of its plate."""

    pixels: np.ndarray  # channels × height × width, at the stored scale
    shape: tuple[int, ...]  # as imaged; `nuclei` and `quality` are in these pixels
    nuclei: Nuclei
    quality: Quality

    def places(self, centres: np.ndarray) -> np.ndarray:
        """From 0 to 1 across the field."""
        return (centres + 0.5) / self.shape


@dataclass(frozen=True)
class Cells:
    centres: np.ndarray  # n × (y, x), in the field's own pixels
    frames: list[bytes]  # their crops, compressed


def examine(field: Field, geometry: Geometry, scale: Scale) -> Examined:
    planes = field.read(list(geometry.channels))
    if (dtype := np.result_type(*planes)) != geometry.dtype:
        raise Unreadable(f"its pixels are {dtype}, and the store's are {geometry.dtype}")
    shape = planes[0].shape
    stain = planes[geometry.channels.index(geometry.nuclei)] if geometry.nuclei else None
    nuclei = NONE if stain is None else find_nuclei(stain)
    zoom = scale.zoom_of(shape, Path(field.files[geometry.channels[0]][0][0]))
    size = tuple(max(1, round(side * zoom)) for side in shape)
    pixels = np.stack([resample(plane, size) for plane in planes])
    return Examined(pixels, shape, nuclei, measure_quality(planes, stain, nuclei))


def cut_cells(
    field: Examined, centres: np.ndarray, geometry: Geometry, correction: Correction | None
) -> Cells:
    """`centres` are the nuclei's. With `crop=tiles` they only tell which tiles are not empty."""
    pixels = correction.apply(field.pixels) if correction else field.pixels
    shape = pixels.shape[1:]
    background = np.quantile(pixels[:, ::8, ::8], 0.05, axis=(1, 2), method="lower")
    scaled = field.places(centres) * shape - 0.5
    if geometry.cut.get("mode") == "tiles":
        tiles = tile_centres(shape, geometry.size)
        if geometry.nuclei:
            stain = geometry.channels.index(geometry.nuclei)
            lit = background[stain] + 0.5 * field.quality.height
            tiles = tiles[[_has_cells(tile, scaled, pixels[stain], lit, geometry.size) for tile in tiles]]
        scaled, centres = tiles, (tiles + 0.5) / shape * field.shape - 0.5
    corners = crop_corners(scaled, shape, geometry)
    return Cells(
        centres, [encode_crop(cut_crop(pixels, corner, geometry.size, background)) for corner in corners]
    )


def _has_cells(
    tile: np.ndarray, nuclei: np.ndarray, stain: np.ndarray, lit: float, size: tuple[int, int]
) -> bool:
    """A nucleus, or a clump in which none can be made out."""
    half = np.divide(size, 2)
    (top, left), (bottom, right) = np.maximum(tile - half, 0).astype(int), (tile + half).astype(int)
    return bool(
        (np.abs(nuclei - tile) <= half).all(axis=1).any()
        or np.mean(stain[top:bottom, left:right] > lit) > 0.1
    )
