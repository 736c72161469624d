"""Evening out the light across a field, for each channel of a plate.

The shape of the light is read from the background, as a polynomial, which cannot follow single cells. The
background also holds the camera's offset, which the light does not scale, and on a confocal little else. So
with enough fields, the cells' own brightness corrects that shape. Each fit is kept only as far as the fields
agree on it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from moa_lightning.prepare.pixels import resample

GRID = 24  # blocks along a side
BLOCK = 8  # samples along a block's side
BLOCK_PLACES = (np.indices((GRID, GRID)).reshape(2, -1).T + 0.5) / GRID
MANY_FIELDS = 8  # with fewer, the polynomial has degree 2, not 4
FEW_FIELDS = 4  # with fewer, the cells are not asked
MANY_CELLS = 3000  # for degree 4 in their fit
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
    background: np.ndarray  # the same shape, in grey levels

    def at(self, shape: tuple[int, ...]) -> "Correction":
        factors = np.stack([resample(1 / gain, shape) for gain in self.gain])
        terms = [
            floor.mean() - resample(floor, shape) * by
            for floor, by in zip(self.background, factors, strict=True)
        ]
        return Correction(factors, np.stack(terms))


@dataclass(frozen=True)
class Correction:
    """(pixel − background) / gain + mean background, as one product and one sum."""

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
    gains, backgrounds = [], []
    darkest = DARKEST if whole_numbers else 0
    for channel in range(len(fields[0].floor)):
        floors = np.stack([field.floor[channel] for field in fields])
        lit = floors[floors.min(axis=(1, 2)) > darkest]
        shape = _shape(lit) if len(lit) >= len(floors) / 2 else np.ones((GRID, GRID))
        gain = np.clip(shape * _seen_in_cells(fields, channel, shape, darkest), 0.2, 5)
        gains.append(gain / gain.mean())
        backgrounds.append(np.quantile(floors / shape, 0.25) * shape)
    return Illumination(np.array(gains, np.float32), np.array(backgrounds, np.float32))


def _polynomial(places: np.ndarray, degree: int) -> np.ndarray:
    """Its terms at places from 0 to 1, the constant first."""
    y, x = 2 * places.T - 1
    powers = [(i, j) for i in range(degree + 1) for j in range(degree + 1 - i)]
    return np.column_stack([y**i * x**j for i, j in powers])


def _shape(floors: np.ndarray) -> np.ndarray:
    """The background's shape, with mean 1."""
    logs = np.log(floors).reshape(len(floors), -1)
    logs -= np.median(logs, axis=1, keepdims=True)
    terms = _polynomial(BLOCK_PLACES, degree=4 if len(logs) >= MANY_FIELDS else 2)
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


def _seen_in_cells(fields: Sequence[Lighting], channel: int, shape: np.ndarray, darkest: float) -> np.ndarray:
    """How the cells' brightness varies across the field, beyond what the background's shape explains."""
    degree = 4 if sum(len(field.places) for field in fields) >= MANY_CELLS else 2
    squares, products = [], []  # each field's share of the normal equations
    for field in fields:
        whole = (np.abs(field.places - 0.5) < 0.49).all(axis=1)  # the border cuts the others' nuclei
        y, x = (field.places[whole] * GRID).astype(int).T
        above = field.brightness[channel, whole] / shape[y, x] - np.quantile(
            field.floor[channel] / shape, 0.25
        )
        if len(above) >= 10 and np.median(above) > darkest:
            logs = np.log(np.clip(above / np.median(above), 0.25, 4))
            terms = _polynomial(field.places[whole], degree=degree)[:, 1:]
            terms -= terms.mean(axis=0)  # each field has a brightness of its own
            squares.append(terms.T @ terms)
            products.append(terms.T @ logs)
    if (count := len(squares)) < FEW_FIELDS:
        return np.ones((GRID, GRID))
    # One fit without each field. A slight ridge keeps the surface flat where no cell ever lies.
    others = np.sum(squares, axis=0) - np.array(squares) + 0.05 * np.eye(len(squares[0]))
    fits = np.linalg.solve(others, (np.sum(products, axis=0) - np.array(products))[..., None])[..., 0]
    surfaces = fits @ _polynomial(BLOCK_PLACES, degree=degree)[:, 1:].T
    surfaces -= surfaces.mean(axis=1, keepdims=True)
    surface, doubt = surfaces.mean(axis=0), (count - 1) * surfaces.var(axis=0).mean()
    trust = max(0.0, 1 - 3 * doubt / max(surface.var(), 1e-12))
    return np.exp(trust * surface).reshape(GRID, GRID)
