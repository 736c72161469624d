"""Crops and fields as pictures."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from moa_lightning.report.canvas import data_uri
from moa_lightning.report.colours import rgb

# The nuclear channel takes the first. Green and magenta come next: they differ for every kind of sight.
TINTS = ["#2d6bff", "#00d050", "#e020c0", "#e0a000", "#00c0d0", "#e04020", "#9060ff", "#a0a0a0"]
HALF_BRIGHT = 0.5  # the share of a bright cell's peak that is shown at half brightness
TILE = 96  # a crop's width on the page, in pixels


@dataclass(frozen=True)
class Picture:
    source: str
    width: int
    title: str
    note: str = ""


class Stains:
    """One contrast for each channel, shared by all that is shown together, so brightness can be compared."""

    def __init__(
        self, crops: Sequence[np.ndarray], channels: Sequence[str], nuclei: str | None = None
    ) -> None:
        steps = [max(1, crop.shape[-1] // 32) for crop in crops]
        some = [
            crop[:, ::n, ::n].reshape(len(channels), -1) * 1.0 for crop, n in zip(crops, steps, strict=True)
        ]
        ends = np.array([np.quantile(np.nan_to_num(pixels), [0.1, 0.998], axis=1) for pixels in some])
        # Not by the few brightest cells, which would leave all the others dark.
        low, high = (
            np.quantile(ends[:, n], share, axis=0)[:, None, None] for n, share in enumerate([0.25, 0.8])
        )
        self._low, self._span = low.astype(np.float32), np.where(high > low, high - low, 1).astype(np.float32)
        order = sorted(channels, key=lambda name: name != (nuclei or "DNA"))
        tints = dict(zip(order, TINTS if len(order) > 1 else ["#ffffff"], strict=False))
        self.legend = {name: tints[name] for name in channels}
        self._tints = np.array([*map(rgb, self.legend.values())], np.float32)
        self._tints /= max(1.0, self._tints.sum(axis=0).max() / 440)  # or many channels add up to white

    def levels(self, crop: np.ndarray) -> np.ndarray:
        """From 0 towards 1, which is never reached: the brightest cells keep their structure."""
        signal = np.nan_to_num((crop - self._low) / self._span).clip(0)
        return signal / (signal + HALF_BRIGHT)

    def colour(self, crop: np.ndarray) -> np.ndarray:
        return np.tensordot(self.levels(crop), self._tints, (0, 0)).clip(0, 255).astype(np.uint8)

    def apart(self, crop: np.ndarray) -> list[np.ndarray]:
        """Each channel in grey."""
        return list((255 * self.levels(crop)).astype(np.uint8)[..., None].repeat(3, axis=-1))


def resized(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR))


def strip(rows: Sequence[Sequence[np.ndarray]], title: str, note: str = "", tile: int = TILE) -> Picture:
    """Rows of RGB tiles as one picture, with white between them."""
    shape = rows[0][0].shape
    height = max(1, round(tile * shape[0] / shape[1]))
    sheet = np.full((len(rows) * (height + 2), max(map(len, rows)) * (tile + 2), 3), 255, np.uint8)
    for down, tiles in enumerate(rows):
        for across, pixels in enumerate(tiles):
            sheet[down * (height + 2) :, across * (tile + 2) :][:height, :tile] = resized(
                pixels, tile, height
            )
    return Picture(data_uri(sheet[:-2, :-2], "jpeg"), sheet.shape[1] - 2, title, note)
