"""How large crops are, and cutting them from a field."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from moa_lightning.errors import UserError, not_among
from moa_lightning.prepare.like import Template
from moa_lightning.screen.crops import Geometry
from moa_lightning.screen.store import MAX_CROP_SIZE

log = logging.getLogger(__name__)

MODES = ("cell", "paper", "tiles")
CELL_WIDTH = 80.0  # µm: holds a spread epithelial cell
NUCLEUS_RADIUS = 6.5  # µm: gives a scale to images that state none
PAPER_SIZE = 300
OTHER_SCALE = 1.6  # cell lines' nuclei differ by less than this; objectives and binnings by more

# The radius of the plate's nuclei in its pixels, or None if it has none. Measuring it reads some fields.
Radius = Callable[[], float | None]


@dataclass(frozen=True)
class Cut:
    """What the user asked for. What is None comes from the store, from `like=` or from the defaults."""

    mode: str | None = None
    width: float | None = None  # µm
    size: int | None = None  # stored pixels

    def __post_init__(self) -> None:
        if self.mode not in (None, *MODES):
            raise not_among("crop", self.mode, "a way of cutting", MODES)
        if self.mode == "paper" and (self.width or self.size):
            raise UserError("crop=paper is always 300×300 pixels. Leave out crop_width= and crop_size=.")
        if self.size is not None and self.size not in range(8, MAX_CROP_SIZE + 1):
            raise UserError(
                f"crop_size={self.size} should be a whole number, at least 8 and at most {MAX_CROP_SIZE}."
            )


def new_geometry(base: Geometry, cut: Cut, pixel_size: float | None, radius: Radius) -> Geometry:
    """`base` has the channels and type. Without a pixel size, `cut` records the scale by the nuclei."""
    mode = cut.mode or "cell"
    measured = None if pixel_size else radius()
    if mode == "paper":
        size, zoom = PAPER_SIZE, 1.0
    else:
        if pixel_size is None and cut.width:
            raise UserError("crop_width= is in µm, and the files state no pixel size. Give pixel_size= too.")
        if pixel_size:
            width = (cut.width or CELL_WIDTH) / pixel_size
        elif measured:
            width = round(CELL_WIDTH / NUCLEUS_RADIUS * measured)
        elif cut.size:
            width = cut.size
        else:
            raise UserError(
                "The files state no pixel size, and no nuclei were found to take a scale from. Check "
                "nuclei=, or give pixel_size= in µm."
            )
        size = int(cut.size or (96 if width >= 88 else 64))
        # A width taken from the nuclei is rough, so pixels that nearly fit are kept as they are.
        zoom = 1.0 if not pixel_size and 0.9 < size / width < 1.3 else size / width
    if pixel_size:
        return replace(base, size=(size, size), pixel_size=round(pixel_size / zoom, 6), cut={"mode": mode})
    scale = {"zoom": round(zoom, 6), "nucleus_radius": measured and round(measured, 2)}
    return replace(base, size=(size, size), cut={"mode": mode} | scale)


def check_agrees(cut: Cut, template: Template) -> None:
    like = template.geometry
    width = like.pixel_size and round(like.pixel_size * like.size[1], 2)
    held = {"crop": like.cut.get("mode", "cell"), "crop_width": width, "crop_size": like.size[1]}
    for (key, fixed), asked in zip(
        held.items(), (cut.mode, cut.width and round(cut.width, 2), cut.size), strict=True
    ):
        if asked is not None and asked != fixed:
            raise UserError(
                f"{template.name} has {key}={fixed}, which is fixed, not {asked}. Leave {key}= out, or make "
                "a store of its own."
            )


def zoom_for(geometry: Geometry, plate: str, pixel_size: float | None, radius: Radius) -> float:
    """Stored pixels for each of the plate's own."""
    if geometry.pixel_size:
        if not pixel_size:
            raise UserError(
                f"The crops are to have {geometry.pixel_size:.4g} µm a pixel, but the files of plate {plate} "
                "state no pixel size. Give pixel_size= in µm."
            )
        zoom = pixel_size / geometry.pixel_size
        if not 1 / 32 <= zoom <= 8:
            raise UserError(
                f"Plate {plate} has {pixel_size:.4g} µm a pixel and the crops {geometry.pixel_size:.4g}, "
                "which is too far apart to resample. Check pixel_size=, which is in µm."
            )
        return 1.0 if abs(zoom - 1) < 0.005 else zoom
    zoom, usual = geometry.cut.get("zoom", 1.0), geometry.cut.get("nucleus_radius")
    if "zoom" not in geometry.cut:
        log.warning(f"The scale of the crops to match is not known. Plate {plate} is cut at its own.")
    elif usual and (own := radius()) and not 1 / OTHER_SCALE < own / usual < OTHER_SCALE:
        log.warning(
            f"The nuclei of plate {plate} are {own / usual:.1f} times as wide as the first plate's. With no "
            "pixel size to go by, this is taken for another magnification, and the crops are resampled to "
            "match."
        )
        return zoom * usual / own
    return zoom


def tile_centres(shape: tuple[int, ...], size: tuple[int, int]) -> np.ndarray:
    """A grid of whole tiles in the middle of the field."""
    axes = []
    for length, side in zip(shape, size, strict=True):
        count = max(1, length // side)
        axes.append((length - count * side) // 2 + side // 2 + side * np.arange(count))
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2).astype(float)


def crop_corners(centres: np.ndarray, shape: tuple[int, ...], geometry: Geometry) -> np.ndarray:
    corners = np.rint(centres).astype(int) - np.floor_divide(geometry.size, 2)
    if geometry.cut.get("mode") != "paper":
        return corners
    room = np.subtract(shape, geometry.size)
    return np.clip(corners, np.minimum(room // 2, 0), np.where(room < 0, room // 2, room))


def cut_crop(
    pixels: np.ndarray, corner: np.ndarray, size: tuple[int, int], background: np.ndarray
) -> np.ndarray:
    """Beyond the field's border, each channel has its background value."""
    top, left = corner.tolist()
    inside = pixels[:, max(top, 0) : top + size[0], max(left, 0) : left + size[1]]
    if inside.shape[1:] == size:
        return inside
    crop = np.empty((len(pixels), *size), pixels.dtype)
    crop[:] = background[:, None, None]
    y, x = max(-top, 0), max(-left, 0)
    crop[:, y : y + inside.shape[1], x : x + inside.shape[2]] = inside
    return crop
