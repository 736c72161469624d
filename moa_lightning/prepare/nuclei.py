"""Finding nuclei, with no threshold or size given.

A first pass measures the radius of the field's nuclei. The second works at a scale where that radius is a
few pixels, and every length in it is a multiple of the radius, so magnification does not matter. Thresholds
come from the field's own histogram and noise, so gain and bit depth do not matter either.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy.spatial import KDTree

from moa_lightning.prepare.pixels import blur, resample

WORKING_RADIUS = 5.5  # pixels
FIRST_PASS_SIDE = 1400  # larger fields are binned for the first pass
FIRST_PASS_REACH = 42  # pixels: it takes anything wider than twice this for background
FAINTEST = 0.03  # of the background: uneven light leaves ripples below this
SHEET = 20  # nuclei that run together
FEW = 10  # a field with fewer objects cannot tell on its own whether they are nuclei or dirt


@dataclass(frozen=True)
class Nuclei:
    centres: np.ndarray  # n × (y, x), in the image's pixels
    radii: np.ndarray  # of the largest disc that fits inside each
    heights: np.ndarray  # brightness above the background
    backgrounds: np.ndarray

    def __len__(self) -> int:
        return len(self.centres)

    def take(self, rows: np.ndarray) -> "Nuclei":
        return Nuclei(self.centres[rows], self.radii[rows], self.heights[rows], self.backgrounds[rows])

    def without_dirt(self, radius: float, height: float) -> "Nuclei":
        """An empty field's brightest things are specks and haze, unlike the plate's usual nucleus."""
        few = len(self) < FEW
        specks = self.radii < (0.3 if few else 0.2) * radius
        haze = (self.heights < 0.1 * height) & (few | (self.heights < 0.5 * self.backgrounds))
        return self.take(~specks & ~haze)


NONE = Nuclei(np.empty((0, 2)), np.empty(0), np.empty(0), np.empty(0))


def find_nuclei(image: np.ndarray) -> Nuclei:
    """The nuclei in one plane of a nuclear stain, in reading order."""
    clean = cv2.medianBlur(image if image.dtype in (np.uint8, np.uint16) else image.astype(np.float32), 3)
    noise = max(
        _noise_ceiling(clean), 1.5 if image.dtype.kind in "iu" else 1e-6 * float(np.ptp(clean)) + 1e-30
    )
    radius = _typical_radius(clean, noise)
    largest = min(image.shape) / 4  # what is larger is the light itself, in an empty field
    if not 0 < radius < largest:
        return NONE
    working = _shrunk(clean, max(1.0, radius / WORKING_RADIUS))
    step = np.divide(image.shape, working.shape)
    found = _separate(working, radius / step.mean(), noise)
    found = found.take(found.radii * step.mean() < largest)
    centres = np.clip((found.centres + 0.5) * step - 0.5, 0, np.subtract(image.shape, 1))
    return replace(found, centres=centres, radii=found.radii * step.mean()).take(np.lexsort(centres.T[::-1]))


def _noise_ceiling(image: np.ndarray) -> float:
    """How high noise alone can rise above the background, judged by the field's quietest pixels."""
    top = max(0, len(image) // 2 - 128)
    smooth = blur(image[top : top + 256].astype(np.float32), 1.0)
    ripple = np.sort(np.abs(smooth - blur(smooth, 2.0))[::2, ::2], axis=None)
    return 12 * float(ripple[len(ripple) // 10]) / 0.126  # a normal variable's tenth percentile, in size


def _typical_radius(image: np.ndarray, noise: float) -> float:
    """Zero if nothing stands out."""
    binning = int(np.ceil(max(image.shape) / FIRST_PASS_SIDE))
    while True:
        smooth = blur(_shrunk(image, binning), 1.2)
        radius, merged = _objects_within(smooth, FIRST_PASS_REACH, noise)
        for _ in range(2):  # in a sheet of cells, the haze between nuclei has to count as background
            if merged > SHEET:
                radius, merged = _objects_within(smooth, 1.2 * radius, noise)
        if radius < 0.6 * FIRST_PASS_REACH or min(smooth.shape) < 4 * FIRST_PASS_REACH:
            return radius * binning
        binning *= 2


def _objects_within(image: np.ndarray, reach: float, noise: float) -> tuple[float, float]:
    """The radius of the bright objects, and how many of that size the usual connected patch would hold.

    The radius leans to the smaller objects, since clumps pass for large ones.
    """
    signal = _above_background(image, reach)
    inside = signal > max(_threshold(signal), noise)
    inside &= signal > FAINTEST * image
    depth = _depth(inside)
    y, x = _peaks(depth, depth > 1.5)
    if not len(y):
        return 0.0, 0.0
    radii = depth[y, x][_apart(y, x, depth[y, x], 1.5 * depth[y, x])]
    radius = float(np.quantile(radii, 0.3, weights=radii**1.4, method="inverted_cdf"))
    areas = np.bincount(cv2.connectedComponents(inside.view(np.uint8), connectivity=4)[1][inside])
    return radius, float(np.quantile(areas, 0.5, weights=areas, method="inverted_cdf")) / (np.pi * radius**2)


def _separate(image: np.ndarray, radius: float, noise: float) -> Nuclei:
    smooth = blur(image, max(0.5, 0.2 * radius))
    signal = _above_background(smooth, 3 * radius)
    threshold = max(_threshold(signal), noise)
    nearby = cv2.dilate(signal, _square(radius))
    # A bright nucleus's halo is above the threshold too, but below half of its own brightness.
    inside = (signal > 0.5 * threshold) & (signal > 0.45 * nearby)
    outline_depth = blur(_depth(inside), 0.7)

    # Touching nuclei have a waist between them, a dark line, or both.
    sigma = 0.24 * radius
    softer = blur(signal, sigma)
    inside &= _valley_curvature(softer) * sigma**2 < 0.08 * softer
    depth = _depth(inside)
    score = blur(depth, 0.12 * radius) + 0.2 * radius * softer / np.maximum(nearby, 0.1 * threshold)

    visible = (signal > threshold) & (signal > FAINTEST * smooth)
    y, x = _peaks(score, inside & visible & (depth >= 0.2 * radius))
    if not len(y):
        return NONE
    kept = _apart(y, x, score[y, x], np.maximum(1.4 * depth[y, x], 0.6 * radius))
    y, x = y[kept], x[kept]
    kept = _one_for_each_nucleus(y, x, outline_depth, signal, 3 * radius)
    y, x = y[kept], x[kept]
    return Nuclei(_centroids(y, x, depth**2), outline_depth[y, x], signal[y, x], smooth[y, x] - signal[y, x])


def _shrunk(image: np.ndarray, factor: float) -> np.ndarray:
    height, width = (max(1, round(side / factor)) for side in image.shape)
    return resample(image, (height, width)).astype(np.float32)


def _square(reach: float) -> np.ndarray:
    return np.ones((2 * round(reach) + 1,) * 2, np.uint8)


def _above_background(image: np.ndarray, reach: float) -> np.ndarray:
    """A top-hat filter. The background is smooth, so it is found on fewer pixels."""
    binning = max(1, int(reach / 4))
    opened = cv2.morphologyEx(_shrunk(image, binning), cv2.MORPH_OPEN, _square(reach / binning))
    return np.maximum(image - resample(blur(opened, reach / binning / 2), image.shape), 0)


def _threshold(signal: np.ndarray) -> float:
    """Otsu's, on compressed values. A few very bright specks would otherwise be the whole upper class."""
    values = np.sort(signal.ravel()[:: max(1, signal.size // 40_000) | 1])  # quicker than two quantiles
    clear = values[np.searchsorted(values, 8 * values[len(values) // 2], side="right") :]
    top = min(values[-1], 3 * clear[len(clear) * 9 // 10] if len(clear) else np.inf)
    if top <= 0:
        return float(signal.max()) / 2
    roots = np.sqrt(np.minimum(values / top, 1))
    levels = (roots * np.sqrt(roots) * 255).astype(np.uint8)  # the power 0.75
    level = cv2.threshold(levels, 0, 255, cv2.THRESH_OTSU)[0]
    return float(top * ((level + 1) / 255) ** (1 / 0.75))


def _depth(inside: np.ndarray) -> np.ndarray:
    """Each pixel's distance from the outside."""
    return np.minimum(cv2.distanceTransform(inside.view(np.uint8), cv2.DIST_L2, 5), max(inside.shape))


def _valley_curvature(image: np.ndarray) -> np.ndarray:
    """The Hessian's larger eigenvalue."""
    xx = cv2.Sobel(image, -1, 2, 0, ksize=1, borderType=cv2.BORDER_REPLICATE)
    yy = cv2.Sobel(image, -1, 0, 2, ksize=1, borderType=cv2.BORDER_REPLICATE)
    xy = cv2.Sobel(image, -1, 1, 1, ksize=3, scale=0.25, borderType=cv2.BORDER_REPLICATE)
    return (xx + yy) / 2 + cv2.magnitude((xx - yy) / 2, xy)


def _peaks(score: np.ndarray, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.divmod(np.flatnonzero((score >= cv2.dilate(score, _square(1))) & allowed), score.shape[1])


def _apart(y: np.ndarray, x: np.ndarray, score: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """The peaks that are within no better peak's reach, best first."""
    claimed = np.zeros((y.max() + 1, x.max() + 1), np.uint8)
    kept = []
    for peak in np.argsort(-score, kind="stable").tolist():
        if not claimed[y[peak], x[peak]]:
            kept.append(peak)
            cv2.circle(claimed, (int(x[peak]), int(y[peak])), int(reach[peak] + 0.3), (1,), cv2.FILLED)
    return np.array(kept)


def _one_for_each_nucleus(
    y: np.ndarray, x: np.ndarray, depth: np.ndarray, signal: np.ndarray, reach: float
) -> np.ndarray:
    """A long nucleus has two peaks with no waist or dark line between them. The better one stays."""
    points = np.column_stack([y, x])
    pairs = KDTree(points).query_pairs(reach, output_type="ndarray")
    lines = np.rint(np.linspace(points[pairs[:, 0]], points[pairs[:, 1]], 9)).astype(int)  # steps × pairs × 2

    def dip(image: np.ndarray) -> np.ndarray:
        along = image[lines[..., 0], lines[..., 1]]
        return 1 - along.min(axis=0) / np.minimum(along[0], along[-1])

    return np.setdiff1d(np.arange(len(y)), pairs[dip(depth) / 0.06 + dip(signal) / 0.11 < 1].max(axis=1))


def _centroids(y: np.ndarray, x: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Of the 5 × 5 pixels around each peak: finer than the working scale's grid."""
    offsets = np.mgrid[-2:3, -2:3].reshape(2, 1, -1)
    around = np.clip(np.stack([y, x])[..., None] + offsets, 0, np.reshape(weight.shape, (2, 1, 1)) - 1)
    mass = weight[around[0], around[1]]
    return ((around * mass).sum(axis=2) / mass.sum(axis=1)).T
