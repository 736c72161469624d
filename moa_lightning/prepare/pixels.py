"""Changing an image's type, scale or extent."""

from collections.abc import Sequence
from typing import TypeVar

import cv2
import numpy as np

Item = TypeVar("Item")


def stored_type(dtype: np.dtype) -> str:
    """Cameras' types are kept. Anything else fits float32, which is exact up to 16 million."""
    return dtype.name if dtype.name in ("uint8", "uint16") else "float32"


def resample(plane: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Each new pixel is the mean of the area that it covers."""
    if plane.shape == size:
        return plane
    while (
        plane.shape[0] >= 2 * size[0] and plane.shape[1] >= 2 * size[1] and not np.mod(plane.shape, 2).any()
    ):
        plane = cv2.resize(plane, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)  # halving is far faster
    shrinking = size[0] < plane.shape[0]
    return cv2.resize(plane, size[::-1], interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR)


def blur(plane: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(plane, (0, 0), sigma, borderType=cv2.BORDER_REFLECT)


def fit_centre(crop: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Trim a channels × height × width crop about its centre, or pad it with each channel's minimum."""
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


def spread(items: Sequence[Item], most: int) -> list[Item]:
    """At most so many, evenly from first to last."""
    return [items[n] for n in np.linspace(0, len(items) - 1, min(most, len(items))).astype(int)]
