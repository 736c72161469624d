"""Colours that colour-blind readers can tell apart."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

INK, MUTED, GREY, FAINT = "#1c2530", "#5b6673", "#b4bbc4", "#e8ebef"

# Okabe and Ito's set, with a darker yellow that shows on white.
BLUE, ORANGE, GREEN, PINK, SKY, RED = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"
CATEGORIES = [BLUE, ORANGE, GREEN, PINK, SKY, RED, "#000000", "#dccd2a"]

Stops = tuple[str, ...]
SHADES = ("#f6f9fc", "#bcd8ec", "#62a6d2", "#1b6fae", "#08305f")
VIRIDIS = ("#440154", "#3b528b", "#21918c", "#5ec962", "#fde725")
DIVERGING = ("#0b4a86", "#6aaed6", "#f7f7f7", "#f2a35e", "#993404")


@dataclass(frozen=True)
class Mark:
    colour: str
    square: bool = False  # or dashed, as a line: tells the second eight categories from the first


def marks(names: Iterable[str]) -> dict[str, Mark]:
    """The first sixteen names get a mark of their own."""
    choices = [Mark(colour, square) for square in (False, True) for colour in CATEGORIES]
    return dict(zip(names, choices, strict=False))


def rgb(colour: str) -> np.ndarray:
    return np.frombuffer(bytes.fromhex(colour[1:]), np.uint8)


@dataclass(frozen=True)
class Ramp:
    label: str
    low: float = 0.0
    high: float = 1.0
    stops: Stops = SHADES

    def __call__(self, values: ArrayLike, blank: str = FAINT) -> np.ndarray:
        """Red, green and blue on a new last axis. Values past an end get that end's colour."""
        values = np.asarray(values, float)
        places, table = np.linspace(self.low, self.high, len(self.stops)), np.array([*map(rgb, self.stops)])
        colours = np.stack([np.interp(values, places, part) for part in table.T], axis=-1)
        return np.where(np.isnan(values)[..., None], rgb(blank), colours).round().astype(np.uint8)

    @classmethod
    def fitted(cls, label: str, values: ArrayLike, from_zero: bool = True) -> "Ramp":
        """Over all but the most extreme hundredth of the values."""
        values = np.asarray(values, float)
        finite = values[np.isfinite(values)]
        low, high = np.quantile(finite, [0.01, 0.99]) if finite.size else (0.0, 1.0)
        low = 0.0 if from_zero else float(low)
        return cls(label, low, float(high) if high > low else low + 1, VIRIDIS)
