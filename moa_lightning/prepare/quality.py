"""Fields that are out of focus or saturated.

Focus is read from the edges of the nuclei, so the number of cells does not enter it. Limits are relative to
the plate, and each is set so that bright, large or few cells do not reach it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from moa_lightning.prepare.nuclei import Nuclei
from moa_lightning.prepare.pixels import blur, resample, spread

CEILINGS = (255, 1023, 4095, 16383, 65535)  # of cameras with 8 to 16 bits
PATCH = 40  # pixels, around each nucleus whose edge is measured
FINE, COARSE = 0.8, 2.5  # the two scales at which it is measured, in those pixels


@dataclass(frozen=True)
class Quality:
    """Lengths are in the field's pixels. What needs nuclei is NaN without them."""

    saturation: np.ndarray  # each channel's share of pixels at the camera's ceiling
    glare: float  # the radius of the largest saturated disc
    blur: float  # the width of the nuclei's edges, as a Gaussian's sigma
    radius: float  # of the median nucleus
    height: float  # its brightness above the background
    n_nuclei: int


def measure_quality(planes: Sequence[np.ndarray], stain: np.ndarray | None, nuclei: Nuclei) -> Quality:
    saturation, glare = np.transpose([_saturated(plane) for plane in planes])
    if stain is None or not len(nuclei):
        return Quality(saturation, glare.max(), np.nan, np.nan, np.nan, 0)
    radius, height = float(np.median(nuclei.radii)), float(np.median(nuclei.heights))
    return Quality(saturation, glare.max(), _edge_width(stain, nuclei, radius), radius, height, len(nuclei))


@dataclass(frozen=True)
class Usual:
    """A plate's usual quality."""

    saturation: np.ndarray
    blur: float
    softness: float  # blur over radius
    radius: float
    height: float


def usual_quality(sample: Sequence[Quality]) -> Usual:
    """Empty fields have no say, and a tie goes to the better field, so that this holds for two fields too."""
    voters = [field for field in sample for _ in range(min(field.n_nuclei, 10))] or sample
    filled = [field for field in sample if field.n_nuclei] or sample
    saturation = np.quantile([field.saturation for field in filled], 0.75, axis=0, method="lower")
    width, softness = np.quantile([(f.blur, f.blur / f.radius) for f in voters], 0.5, axis=0, method="lower")
    radius, height = np.quantile([(f.radius, f.height) for f in voters], 0.5, axis=0, method="higher")
    return Usual(saturation, width, softness, radius, height)


def fault(field: Quality, plate: Usual, channels: Sequence[str]) -> str | None:
    """Why the field is bad, if it is."""
    unusual = field.saturation > 5 * plate.saturation
    worst = int(np.argmax(field.saturation * unusual))
    share = field.saturation[worst] * unusual[worst]
    overexposed = (unusual & (field.saturation > 0.01)).all()
    if (
        share > 0.1
        or overexposed
        or (share > 0.005 and field.glare > 4 * np.fmax(plate.radius, field.radius / 4))
    ):
        return f"saturated: {share:.1%} of the pixels in {channels[worst]}"
    # Large nuclei have wide edges too, but in proportion, and they keep their brightness.
    softer = field.blur / field.radius > 1.5 * plate.softness
    dimmer = field.height < 0.6 * plate.height
    if field.n_nuclei >= 3 and field.blur > 2 * plate.blur and (softer or dimmer):
        return f"out of focus: the nuclei's edges are {field.blur / plate.blur:.1f} times as wide as is usual"
    return None


def _saturated(plane: np.ndarray) -> tuple[float, float]:
    top = plane.max()
    if not any(0.995 * ceiling <= top <= ceiling for ceiling in CEILINGS):
        return 0.0, 0.0
    clipped = (plane == top).view(np.uint8)
    share = cv2.countNonZero(clipped) / plane.size
    if share < 0.005:
        return share, 0.0
    return share, min(float(cv2.distanceTransform(clipped, cv2.DIST_L2, 3).max()), max(plane.shape))


def _edge_width(stain: np.ndarray, nuclei: Nuclei, radius: float) -> float:
    """An edge of width w, seen at scale s, has a slope in proportion to 1 / √(w² + s²)."""
    side = max(PATCH, round(4 * radius))
    corners = np.clip(
        np.rint(spread(list(nuclei.centres), 24)) - side // 2,
        0,
        np.maximum(np.subtract(stain.shape, side), 0),
    )
    ratios = []
    for top, left in corners.astype(int):
        patch = resample(stain[top : top + side, left : left + side].astype(np.float32), (PATCH, PATCH))
        fine, coarse = (_slopes(blur(patch, scale)) for scale in (FINE, COARSE))
        strength = (coarse**2).sum(axis=0)
        edge = strength >= np.partition(strength, -50)[-50]
        # Along the coarse slope only, where noise averages out.
        ratios.append((fine * coarse).sum(axis=0)[edge].sum() / (strength[edge].sum() + 1e-30))
    squared = max(float(np.median(ratios)), 1.01) ** 2
    width = np.sqrt(max((COARSE**2 - squared * FINE**2) / (squared - 1), 0)) * side / PATCH
    return max(float(width), 0.8)


def _slopes(patch: np.ndarray) -> np.ndarray:
    return np.stack([cv2.Sobel(patch, -1, dx, 1 - dx, ksize=1).ravel() for dx in (0, 1)])
