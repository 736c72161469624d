"""Evening out the light across a field, for each channel of a plate.

The shape of the light is read from the background, as a polynomial, which cannot follow single cells. It is
kept only as far as two halves of the fields agree on it. The camera adds an offset that the light does not
scale; the cells' own brightness across the field tells how much of the background is that offset.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from moa_lightning.prepare.pixels import resample

GRID = 24  # blocks along a side
BLOCK = 8  # samples along a block's side
MANY_FIELDS = 8  # with fewer, the polynomial has degree 2, not 4
DARKEST = 3  # grey levels: a background below this has been subtracted or clipped, and has no shape


@dataclass(frozen=True)
class Lighting:
    """What one field shows of the light."""

    floor: np.ndarray  # channels × GRID × GRID: each block's background
    places: np.ndarray  # nuclei × (y, x), from 0 to 1
    brightness: np.ndarray  # channels × nuclei, background included


@dataclass(frozen=True)
class Illumination:
    gain: np.ndarray  # channels × GRID × GRID, with mean 1
    offset: np.ndarray  # for each channel

    def at(self, shape: tuple[int, ...]) -> "Correction":
        factors = np.stack([resample(1 / gain, shape) for gain in self.gain])
        return Correction(factors, self.offset[:, None, None] * (1 - factors))


@dataclass(frozen=True)
class Correction:
    """(pixel − offset) / gain + offset, as one product and one sum."""

    factors: np.ndarray
    terms: np.ndarray

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        depth = {"uint8": cv2.CV_8U, "uint16": cv2.CV_16U, "float32": cv2.CV_32F}[pixels.dtype.name]
        planes = zip(pixels, self.factors, self.terms, strict=True)
        return np.stack([cv2.add(plane * factor, term, dtype=depth) for plane, factor, term in planes])


def measure_lighting(pixels: np.ndarray, places: np.ndarray) -> Lighting:
    small = np.stack([resample(plane.astype(np.float32), (GRID * BLOCK,) * 2) for plane in pixels])
    blocks = small.reshape(-1, GRID, BLOCK, GRID, BLOCK).swapaxes(2, 3).reshape(-1, GRID, GRID, BLOCK**2)
    floor = np.sort(blocks)[..., BLOCK**2 // 8]
    y, x = (places * pixels.shape[1:]).astype(int).T
    return Lighting(floor, places, pixels[:, y, x].astype(np.float32))


def fit_illumination(fields: Sequence[Lighting], whole_numbers: bool) -> Illumination:
    gains, offsets = [], []
    for channel in range(len(fields[0].floor)):
        lit = [field for field in fields if field.floor[channel].min() > (DARKEST if whole_numbers else 0)]
        if len(lit) < len(fields) / 2:
            gains.append(np.ones((GRID, GRID)))
            offsets.append(0.0)
            continue
        floors = np.stack([field.floor[channel] for field in lit])
        shape = _shape(floors)
        stretch = _stretch(shape, lit, channel)
        gains.append(1 + stretch * (shape - 1))
        offsets.append(float(np.median(floors / shape)) * (1 - 1 / stretch))
    return Illumination(np.array(gains, np.float32), np.array(offsets, np.float32))


def _shape(floors: np.ndarray) -> np.ndarray:
    """The background's shape, with mean 1."""
    logs = np.log(floors).reshape(len(floors), -1)
    logs -= np.median(logs, axis=1, keepdims=True)
    y, x = np.mgrid[-1 : 1 : GRID * 1j, -1 : 1 : GRID * 1j].reshape(2, -1)
    degree = 4 if len(logs) >= MANY_FIELDS else 2
    terms = np.column_stack([y**i * x**j for i in range(degree + 1) for j in range(degree + 1 - i)])
    surface = _lower_envelope(logs, terms)
    if len(logs) > 1:
        doubt = np.var(_lower_envelope(logs[::2], terms) - _lower_envelope(logs[1::2], terms)) / 4
    else:
        doubt = np.median(np.abs(logs[0] - surface)) ** 2
    trust = max(0.0, 1 - doubt / max(surface.var(), 1e-12))
    shape = np.exp(trust * (surface - surface.mean())).reshape(GRID, GRID)
    return np.clip(shape / shape.mean(), 0.2, 5)


def _lower_envelope(logs: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Cells only add light, so blocks above the surface lose their say."""
    values = np.quantile(logs, 0.25, axis=0)
    weights = np.ones(len(values))
    for _ in range(12):
        surface = terms @ np.linalg.lstsq(terms * weights[:, None], values * weights)[0]
        above = values - surface
        scale = np.quantile(np.abs(above), 0.3) + 2e-3
        weights = 1 / np.sqrt(1 + (above / np.where(above > 0, scale, 6 * scale)) ** 2)
    return surface


def _stretch(shape: np.ndarray, fields: Sequence[Lighting], channel: int) -> float:
    """How many times more the cells' brightness varies across the field than the background does."""
    light, height = [], []
    for field in fields:
        y, x = (field.places * GRID).astype(int).T
        background = np.quantile(field.floor[channel] / shape, 0.25) * shape[y, x]
        above = field.brightness[channel] - background
        if len(above) >= 5 and np.median(above) > 0:
            light.append(shape[y, x] - shape[y, x].mean())
            height.append(np.clip(above / np.median(above), 0.25, 2))
            height[-1] = height[-1] / height[-1].mean() - 1
    if not light or (leverage := float(np.sum(np.concatenate(light) ** 2))) < 1e-9:
        return 1.0
    along, heights = np.concatenate(light), np.concatenate(height)
    slope = along @ heights / leverage
    error = np.std(heights - slope * along) / np.sqrt(leverage)
    # Only what is beyond doubt, and no more than leaves the darkest corner a fifth of the light.
    return float(np.clip(slope - 2 * error, 1, max(1, min(8, 0.8 / (1 - shape.min())))))
