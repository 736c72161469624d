"""The cell at the centre of a crop: its nucleus, the body around it, and spots inside either.

Thresholds come from the crop itself and lengths are shares of its width, so gain, bit depth and pixel size
do not matter, and no crop's outline depends on another crop.
"""

import cv2
import numpy as np

BODY_LEVEL = 0.75  # of Otsu's threshold, which alone would cut off a cell's thin rim
NECK = 0.85  # touching nuclei are split where the neck is thinner than this share of their width
SIGNAL = 3  # a nucleus stands out from the background by this many times the pixel noise
SPOT = 0.12  # a spot stands out from its surroundings by this share of their brightness

_CROSS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))


def segment(crop: np.ndarray, nuclear: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the nucleus and of the whole cell, from float32 channels × height × width.

    Both are blank if nothing lies near the centre. With no nuclear channel, the bright middle of the cell
    stands in for the nucleus.
    """
    others = [plane for number, plane in enumerate(crop) if number != nuclear] or [crop[0]]
    stains = np.sum([(plane - plane.min()) / (np.ptp(plane) or 1) for plane in others], axis=0)
    nuclei = _nuclei(stains if nuclear is None else crop[nuclear])
    nothing = np.zeros(crop.shape[1:], bool)
    if not nuclei.any():
        return nothing, nothing
    territory = _nearest(_cores(nuclei))
    y, x = np.nonzero(nuclei)
    away = np.hypot(y - (nuclei.shape[0] - 1) / 2, x - (nuclei.shape[1] - 1) / 2)
    seed = int(x[away.argmin()]), int(y[away.argmin()])
    if away.min() > max(nuclei.shape) / 4:
        return nothing, nothing
    nucleus = _piece_at(nuclei & (territory == territory[seed[::-1]]), seed)

    # The body is the stained area that is nearer to this nucleus than to any other.
    level = _levels(_smooth(stains))
    stained = level > BODY_LEVEL * _otsu(level)
    own = _distance(nucleus == 0) <= _distance((nuclei == 0) | (nucleus > 0))
    body = _piece_at(np.maximum(stained & own, cv2.dilate(nucleus, _CROSS)), seed)
    return nucleus > 0, body > 0


def without_rim(cell: np.ndarray) -> np.ndarray:
    """Cell Painting shows the Golgi in one channel with the membrane and the actin beneath it."""
    depth = _distance(cell).clip(max=max(cell.shape) / 2)
    return depth > 0.3 * depth.max()


def find_spots(plane: np.ndarray, within: np.ndarray) -> tuple[np.ndarray, int]:
    """The mask of small bright structures inside `within`, and their number."""
    if not within.any():
        return within, 0
    inside = within.astype(np.float32)
    # Surroundings are taken inside the mask only, or its edge would be one long spot.
    around = _smooth(plane * inside, 3) / np.maximum(_smooth(inside, 3), 1e-6)
    smooth = _smooth(plane, 0.8)
    noise = np.abs(plane - smooth)[within].mean()
    spots = within & (smooth - around > np.maximum(SPOT * (around - smooth.min()), noise))
    return spots, cv2.connectedComponents(spots.view(np.uint8))[0] - 1


def _nuclei(plane: np.ndarray) -> np.ndarray:
    smooth = _smooth(plane)
    height, width = plane.shape
    centre = smooth[height * 2 // 5 : height * 3 // 5 + 1, width * 2 // 5 : width * 3 // 5 + 1].max()
    low, high = smooth.min(), smooth.max()
    # A mitotic neighbour can be many times brighter, and would lift the threshold above this nucleus.
    level = _levels(np.minimum(smooth, low + max(1.5 * (centre - low), (high - low) / 8)))
    bright = level > 1.1 * _otsu(level)
    if not bright.any() or (
        smooth[bright].mean() - smooth[~bright].mean() < SIGNAL * np.abs(plane - smooth)[~bright].mean()
    ):
        return np.zeros(plane.shape, np.uint8)
    return _filled(cv2.morphologyEx(bright.view(np.uint8), cv2.MORPH_OPEN, _CROSS))


def _cores(nuclei: np.ndarray) -> np.ndarray:
    depth = _distance(nuclei)
    reach = max(nuclei.shape) // 8 * 2 + 1
    return (depth > NECK * cv2.dilate(depth, np.ones((reach, reach), np.uint8))) & (
        depth > min(1, depth.max() / 2)
    )


def _nearest(seeds: np.ndarray) -> np.ndarray:
    """For each pixel, the number of the nearest connected piece."""
    return cv2.distanceTransformWithLabels((~seeds).view(np.uint8), cv2.DIST_L2, 5)[1]


def _distance(mask: np.ndarray) -> np.ndarray:
    return cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, 5)


def _piece_at(mask: np.ndarray, seed: tuple[int, int]) -> np.ndarray:
    pieces = cv2.connectedComponents(mask, connectivity=4)[1]
    return _filled((pieces == pieces[seed[::-1]]).view(np.uint8))


def _filled(mask: np.ndarray) -> np.ndarray:
    outlines = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    return cv2.drawContours(np.zeros_like(mask), outlines, -1, (1,), cv2.FILLED)


def _smooth(plane: np.ndarray, times: float = 1) -> np.ndarray:
    return cv2.GaussianBlur(plane, (0, 0), times * max(0.7, max(plane.shape) / 96))


def _levels(plane: np.ndarray) -> np.ndarray:
    """8 bits, by the square root of the brightness, which evens out dim and bright parts."""
    return cv2.normalize(np.sqrt(plane - plane.min()), None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)  # type: ignore[call-overload]


def _otsu(levels: np.ndarray) -> float:
    return cv2.threshold(levels, 0, 1, cv2.THRESH_OTSU)[0]
