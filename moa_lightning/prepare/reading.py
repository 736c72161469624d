"""Reading image files: their pixels, and what their headers say."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import tifffile

from moa_lightning.prepare.ome_zarr import open_image
from moa_lightning.prepare.tiff_tags import Optics, tiff_optics

TIFF_SUFFIXES = (".tif", ".tiff")
IMAGE_SUFFIXES = (*TIFF_SUFFIXES, ".png", ".npy")
MAX_FIELD_SIDE = 12_000  # pixels

cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)  # it remarks on every vendor's own tag


class Unreadable(Exception):
    """An image that cannot be used. The text says which and why."""


@dataclass(frozen=True)
class Header:
    shape: tuple[int, ...]
    axes: str  # a letter for each, as tifffile names them
    dtype: np.dtype
    optics: Optics

    def length(self, axis: str | None) -> int:
        return self.shape[self.axes.index(axis)] if axis and axis in self.axes else 1

    @property
    def n_channels(self) -> int:
        return self.length(_channel_axis(self.axes, self.shape))


def read_image(path: Path) -> np.ndarray:
    """As the file holds it."""
    with _opening(path):
        return _read(path)[0]


def read_planes(path: Path, has_channels: bool, time: int | None = None) -> np.ndarray:
    """Channels × height × width, each the maximum over z. `time` counts a file's own time points from 0."""
    with _opening(path):
        image, axes = _read(path, time)
    if "T" in axes and image.shape[axes.index("T")] > 1:
        raise Unreadable(f"{path} holds several time points, unlike the plate's other files")
    channel = _channel_axis(axes, image.shape) if has_channels else None
    kept = [axes.index(axis) for axis in (channel, "Y", "X") if axis]
    image = np.moveaxis(image, kept, range(-len(kept), 0))
    stack = image.reshape(-1, image.shape[-3] if channel else 1, *image.shape[-2:])
    return stack[0] if len(stack) == 1 else stack.max(axis=0)


def read_header(path: Path) -> Header:
    with _opening(path):
        if path.is_dir():
            array, axes, optics = open_image(path)
            return Header(array.shape, axes, array.dtype, optics)
        if path.suffix.lower() in TIFF_SUFFIXES:
            with tifffile.TiffFile(path) as tiff:
                part = _whole_image(tiff)
                return Header(part.shape, part.axes, np.dtype(part.dtype), tiff_optics(tiff))
        image, axes = _read(path)
        return Header(image.shape, axes, image.dtype, Optics())


@contextmanager
def _opening(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise Unreadable(f"{path} does not exist") from None
    except MemoryError:
        raise
    except Exception as error:  # every codec has an exception of its own
        raise Unreadable(f"{path} cannot be read ({error})") from error


def _read(path: Path, time: int | None = None) -> tuple[np.ndarray, str]:
    if path.is_dir():
        image, axes, _ = open_image(path)
    elif path.suffix.lower() in TIFF_SUFFIXES:
        image, axes = _read_tiff(path)
    else:
        image = np.load(path) if path.suffix.lower() == ".npy" else imagecodecs.png_decode(path.read_bytes())
        colours_last = image.ndim == 3 and image.shape[-1] < image.shape[0]
        axes = "YXS" if colours_last else "YX".rjust(image.ndim, "Q")
    if image.ndim < 2 or not image.size:
        raise ValueError("it holds no image")
    if time is not None and "T" in axes:
        image, axes = image[(slice(None),) * axes.index("T") + (time,)], axes.replace("T", "")
    pixels = np.asarray(image)
    return pixels.astype(pixels.dtype.newbyteorder("="), copy=False), axes


def _read_tiff(path: Path) -> tuple[np.ndarray, str]:
    with tifffile.TiffFile(path) as tiff:
        page, part = tiff.pages.first, _whole_image(tiff)
        if max(page.imagelength, page.imagewidth) > MAX_FIELD_SIDE:
            raise ValueError(f"it is more than {MAX_FIELD_SIDE:,} pixels wide")
        if max(np.add(page.dataoffsets, page.databytecounts)) > tiff.filehandle.size:
            raise ValueError("it is cut short")
        plain = part is page and page.axes == "YX" and page.dtype == np.uint16 and page.bitspersample == 16
        upright = page.photometric == 1 and page.tags.valueof("Orientation", 1) == 1
        if not (plain and upright and page.compression == tifffile.COMPRESSION.LZW):
            return part.asarray(maxworkers=1), part.axes
    # What Opera Phenix and Operetta write. OpenCV decodes it in 60% of the time.
    image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if image is None:
        raise ValueError("its compressed data are corrupt")
    return image, "YX"


def _whole_image(tiff: tifffile.TiffFile) -> tifffile.TiffPage | tifffile.TiffPageSeries:
    """The series of a one-page OME-TIFF would bring in the plate's other files."""
    return tiff.series[0] if tiff.pages.is_multipage or tiff.is_stk or tiff.is_imagej else tiff.pages.first


def _channel_axis(axes: str, shape: tuple[int, ...]) -> str | None:
    """Channels, colour samples, or pages that the file does not explain."""
    return next((axis for axis in "CSQI" if axis in axes and shape[axes.index(axis)] > 1), None)
