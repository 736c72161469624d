"""Reading an image file, and changing an image's scale or extent."""

from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import tifffile

TIFF_SUFFIXES = (".tif", ".tiff")
IMAGE_SUFFIXES = (*TIFF_SUFFIXES, ".png", ".npy")


class Unreadable(Exception):
    """An image that cannot be used. The text says which and why."""


def read_image(path: Path) -> np.ndarray:
    try:
        if path.suffix.lower() == ".npy":
            image = np.load(path)
        elif path.suffix.lower() in TIFF_SUFFIXES:
            image = tifffile.imread(path, maxworkers=1)
        else:
            image = imagecodecs.png_decode(path.read_bytes())
    except FileNotFoundError:
        raise Unreadable(f"{path} does not exist") from None
    except Exception as error:  # every codec has an exception of its own
        raise Unreadable(f"{path} cannot be read ({error})") from error
    if image.ndim < 2 or not image.size:
        raise Unreadable(f"{path} holds no image")
    return image


def stored_type(dtype: np.dtype) -> str:
    """Cameras' types are kept. Anything else fits float32, which is exact up to 16 million."""
    return dtype.name if dtype.name in ("uint8", "uint16") else "float32"


def resample(plane: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    if plane.shape == size:
        return plane
    shrinking = size[0] < plane.shape[0]
    return cv2.resize(plane, size[::-1], interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR)


def fit_centre(crop: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Trim or pad a channels × height × width crop about its centre. Padding is each channel's darkest value."""
    if crop.shape[1:] == size:
        return crop
    fitted = np.empty((len(crop), *size), crop.dtype)
    fitted[:] = crop.min(axis=(1, 2), keepdims=True)
    shared = np.minimum(crop.shape[1:], size)

    def middle(image: np.ndarray) -> np.ndarray:
        top, left = (image.shape[1:] - shared) // 2
        return image[:, top : top + shared[0], left : left + shared[1]]

    middle(fitted)[:] = middle(crop)
    return fitted
