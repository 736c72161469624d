"""CellProfiler's measurements of each crop's centre cell, by cp_measure.

A call costs far more than a cell does, so a batch's crops are laid one below the other and measured as one
image. Blank rows between them keep each cell's values independent of its neighbours in the batch.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
from cp_measure.bulk import get_core_measurements, get_correlation_measurements

from moa_lightning.prepare.segment import find_spots, segment, without_rim

SPOTS = {  # the channels that show each structure
    "Nucleoli": re.compile(r"(?<![a-z])rna|nucleol|syto|fibrillarin", re.IGNORECASE),
    "Golgi": re.compile(r"agp|golgi|wga|giantin|gm130", re.IGNORECASE),
}
GREY_LEVELS = 16  # a nucleus of a hundred pixels cannot fill a larger co-occurrence matrix
GRANULE_SIZES = 5
_PLACES = re.compile(r"Location_|Center_|BoundingBoxM|Orientation")

Columns = Iterator[tuple[str, np.ndarray]]


@np.errstate(divide="ignore", invalid="ignore")  # a one-pixel object has no perimeter
def measure_crops(crops: np.ndarray, channels: Sequence[str], nuclei: str | None) -> dict[str, np.ndarray]:
    """Each feature's float32 values, for cells × channels × height × width. An empty crop has only NaN."""
    crops = np.nan_to_num(crops.astype(np.float32), copy=False, posinf=0, neginf=0)
    nuclear = channels.index(nuclei) if nuclei in channels else None
    nucleus, cell = map(np.array, zip(*(segment(crop, nuclear) for crop in crops), strict=True))
    masks = {"Nuclei": nucleus, "Cells": cell, "Cytoplasm": cell & ~nucleus}
    if nuclear is None or len(channels) == 1:
        masks = {"Cells": cell} if nuclear is None else {"Nuclei": nucleus}
    sheet = _Sheet(crops, channels, masks.get("Cells", nucleus))
    features: dict[str, np.ndarray] = {}
    for name, mask in masks.items():
        features |= {f"{name}_{key}": values for key, values in sheet.measure(name, mask, len(masks) == 1)}
    for name, shows in SPOTS.items():
        channel = next((channel for channel in channels if shows.search(channel) and channel != nuclei), None)
        if channel is not None and (name == "Golgi" or "Nuclei" in masks):
            within = (
                nucleus
                if name == "Nucleoli"
                else np.array([*map(without_rim, cell)]) & masks.get("Cytoplasm", cell)
            )
            spots, counts = zip(*map(find_spots, crops[:, channels.index(channel)], within), strict=True)
            features[f"Cells_Children_{name}_Count"] = np.array(counts)
            features |= {
                f"{name}_{key}": values for key, values in sheet.measure_spots(np.array(spots), channel)
            }
    found = cell.any(axis=(1, 2))
    return {
        name: np.where(found & np.isfinite(values), values, np.nan).astype(np.float32)
        for name, values in features.items()
        if not _PLACES.search(name)
    }


class _Sheet:
    def __init__(self, crops: np.ndarray, channels: Sequence[str], cells: np.ndarray) -> None:
        self._core = get_core_measurements(sanitize=False)
        self._pearson = get_correlation_measurements(sanitize=False)["pearson"]
        self._step = max(1, round(max(crops.shape[2:]) / 48))  # pixels: the scale of texture and granules
        self._gap = 4 * self._step  # one pixel of the granularity's background
        self._pixels, self._levels, self._above = {}, {}, {}
        for channel, planes in zip(channels, crops.swapaxes(0, 1), strict=True):
            above = planes - planes.min(axis=(1, 2), keepdims=True)
            top = (above * cells).max(axis=(1, 2), keepdims=True).clip(min=1e-30)
            # Each cell fills the grey levels, so a dim 12-bit image has texture too. Level 0 is not counted.
            lowest = -(-255 // (GREY_LEVELS - 1))
            levels = lowest + np.minimum(above, top) / top * (255 - lowest)
            self._pixels[channel] = self._laid_out(planes)
            self._above[channel] = self._laid_out(above)
            self._levels[channel] = self._laid_out(levels.astype(np.uint8))

    def measure(self, name: str, masks: np.ndarray, alone: bool) -> Columns:
        """The cell is its two parts together: they get intensity and texture, and it gets granularity."""
        labels, rows = self._labels(masks)
        yield from _named("AreaShape_{}", self._core["sizeshape"](labels, None), rows)
        for channel, pixels in self._pixels.items():
            suffix = channel.replace("{", "{{").replace("}", "}}")
            if alone or name != "Cells":
                yield from _named(f"{{}}_{suffix}", self._core["intensity"](labels, pixels), rows)
                yield from _named(f"Texture_{{}}_{suffix}", self._texture(labels, channel), rows)
            if alone or name == "Cells":
                yield from _named(f"{{}}_{suffix}", self._granularity(labels, channel), rows)
        if alone or name != "Cells":
            for one, other in combinations(self._pixels, 2):
                correlation = self._pearson(self._pixels[one], self._pixels[other], labels)
                yield (
                    f"Correlation_Correlation_{one}_{other}",
                    _per_crop(correlation["Correlation_Pearson"], rows),
                )

    def measure_spots(self, masks: np.ndarray, channel: str) -> Columns:
        """A cell's spots, taken together."""
        labels, rows = self._labels(masks)
        yield "AreaShape_Area", masks.sum(axis=(1, 2))
        intensity = self._core["intensity"](labels, self._pixels[channel], edge_measurements=False)
        for key in "Intensity_MeanIntensity", "Intensity_MaxIntensity", "Intensity_IntegratedIntensity":
            yield f"{key}_{channel}", _per_crop(intensity[key], rows)

    def _texture(self, labels: np.ndarray, channel: str) -> dict[str, np.ndarray]:
        """The mean of the four directions: a cell's turn on the plate says nothing."""
        found = self._core["texture"](
            labels, self._levels[channel], scale=self._step, gray_levels=GREY_LEVELS
        )
        directions: dict[str, list[np.ndarray]] = {}
        for key, values in found.items():
            directions.setdefault(key.partition("_")[0], []).append(values)
        return {key: np.mean(values, axis=0) for key, values in directions.items()}

    def _granularity(self, labels: np.ndarray, channel: str) -> dict[str, np.ndarray]:
        return self._core["granularity"](
            labels,
            self._above[channel],
            subsample_size=1 / self._step,
            image_sample_size=0.25,
            element_size=3,
            granular_spectrum_length=GRANULE_SIZES,
        )

    def _labels(self, masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Objects numbered from 1, and each crop's row in the results: -1 if it has no object."""
        present = masks.any(axis=(1, 2))
        numbers = present.cumsum(dtype=np.int32)
        labels = self._laid_out(masks * numbers[:, None, None])
        labels[-2:, :2] = numbers[-1] + 1  # a spare object, so that a batch of empty crops has columns too
        return labels, np.where(present, numbers - 1, -1)

    def _laid_out(self, planes: np.ndarray) -> np.ndarray:
        n, height, width = planes.shape
        pitch = -(-height // self._gap) * self._gap + self._gap
        sheet = np.zeros((n * pitch + 2 * self._gap, width), planes.dtype)
        sheet[: n * pitch].reshape(n, pitch, width)[:, self._gap : self._gap + height] = planes
        return sheet


def _per_crop(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.where(rows >= 0, np.asarray(values, float)[rows], np.nan)


def _named(pattern: str, results: dict[str, np.ndarray], rows: np.ndarray) -> Columns:
    return ((pattern.format(key), _per_crop(values, rows)) for key, values in results.items())
