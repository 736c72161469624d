"""An SVG drawing that grows round what is put on it.

A figure drawn this way costs milliseconds, where matplotlib takes tenths of a second, and its text stays
text: searchable, editable, and never read as markup or mathematics.
"""

import base64
import io
import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from moa_lightning.report.colours import GREY, INK, MUTED, Mark, Ramp

LETTER = 0.58  # the width of a letter, as a share of the font's size
NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")


def data_uri(pixels: np.ndarray, kind: str = "png") -> str:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, kind, quality=88, subsampling=0)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value + 0:.3g}"


class Canvas:
    """Coordinates are pixels, y runs down, and both may be negative."""

    def __init__(self) -> None:
        self.root = Element("g")
        self.left = self.top = self.right = self.bottom = 0.0

    def add(self, tag: str, tip: str = "", **attributes: object) -> Element:
        texts = {
            name.replace("_", "-"): f"{value:.1f}" if isinstance(value, float) else str(value)
            for name, value in attributes.items()
        }
        element = SubElement(self.root, tag, texts)
        if tip:
            SubElement(element, "title").text = tip
        return element

    def cover(self, left: float, top: float, right: float, bottom: float) -> None:
        self.left, self.top = min(self.left, left), min(self.top, top)
        self.right, self.bottom = max(self.right, right), max(self.bottom, bottom)

    def text(
        self,
        x: float,
        y: float,
        text: object,
        anchor: str = "start",
        *,
        size: int = 11,
        turn: int = 0,
        most: int = 40,
        fill: str = INK,
        bold: bool = False,
    ) -> None:
        """Centred on `y`, and turned anticlockwise by degrees. A text longer than `most` loses its middle."""
        full = str(text)
        short = full if len(full) <= most else f"{full[: most // 2]}…{full[1 - most // 2 :]}"
        place = f"translate({x:.1f} {y:.1f})" + (f"rotate({-turn})" if turn else "")
        style = {"font_size": size, "fill": fill} | ({"font_weight": 600} if bold else {})
        tip = full if short != full else ""
        self.add("text", tip, transform=place, dy=".35em", text_anchor=anchor, **style).text = short
        width = len(short) * size * LETTER * (1.2 if bold or short.isupper() else 1)
        start = {"start": 0, "middle": -width / 2, "end": -width}[anchor]
        for along in (start, start + width):
            end = complex(x, y) + along * 1j ** (-turn / 90)
            self.cover(end.real - size / 2, end.imag - size / 2, end.real + size / 2, end.imag + size / 2)

    def title(self, text: str, most: int = 48) -> None:
        self.text(0, self.top - 11, text, size=12, bold=True, most=most)

    def rect(self, x: float, y: float, width: float, height: float, fill: str, tip: str = "") -> None:
        self.add("rect", tip, x=x, y=y, width=width, height=height, fill=fill)
        self.cover(x, y, x + width, y + height)

    def line(
        self,
        x: Sequence[float],
        y: Sequence[float],
        colour: str = INK,
        width: float = 1,
        dashed: bool = False,
    ) -> None:
        points = " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(x, y, strict=True))
        dashes = {"stroke_dasharray": "4 3"} if dashed else {}
        self.add("polyline", "", points=points, fill="none", stroke=colour, stroke_width=width, **dashes)
        self.cover(min(x), min(y), max(x), max(y))

    def dots(self, x: ArrayLike, y: ArrayLike, mark: Mark, size: float = 6, tips: Sequence[str] = ()) -> None:
        """Without tips, all are one path, and those that fall on one pixel are drawn once."""
        points = np.column_stack([np.asarray(x, float), np.asarray(y, float)])
        style = {"stroke": mark.colour, "stroke_linecap": "square" if mark.square else "round"}
        if len(tips):
            paths = [
                (f"M{a:.1f} {b:.1f}h.01", tip) for (a, b), tip in zip(points.tolist(), tips, strict=True)
            ]
        else:
            pixels = np.unique((points[:, 0] + 1j * points[:, 1]).round()).tolist()
            paths = [("".join(f"M{at.real:.0f} {at.imag:.0f}h.01" for at in pixels), "")]
        for path, tip in paths:
            self.add("path", tip, d=path, stroke_width=size, stroke_opacity=".85", **style)

    def grid(
        self, x: float, y: float, width: float, height: float, pixels: np.ndarray, tips: Sequence[str] = ()
    ) -> None:
        """A picture with a square for each pixel. The page shows the tip of the one under the pointer."""
        image = self.add("image", x=x, y=y, width=width, height=height, preserveAspectRatio="none")
        # Browsers read the style; drawing programs read the attribute.
        image.attrib |= {"image-rendering": "optimizeSpeed", "style": "image-rendering:pixelated"}
        image.set("xlink:href", data_uri(pixels))
        if len(tips):
            image.set("data-columns", str(pixels.shape[1]))
            image.set("data-tips", "\n".join(tip.replace("\n", " ") for tip in tips))
        self.cover(x, y, x + width, y + height)

    def legend(self, entries: dict[str, Mark]) -> None:
        x = self.right + 16
        for row, (name, mark) in enumerate(entries.items()):
            self.dots([x], [8 + 16 * row], mark, 9)
            self.text(x + 10, 8 + 16 * row, name, most=28)

    def colour_bar(self, ramp: Ramp, height: float = 110) -> None:
        x = self.right + 12
        self.grid(x, 0, 10, height, ramp(np.linspace(ramp.high, ramp.low, 64)[:, None]))
        self.add("rect", x=x, y=0, width=10, height=height, fill="none", stroke=GREY, stroke_width=".5")
        for y, value in [(3, ramp.high), (height / 2, (ramp.low + ramp.high) / 2), (height - 3, ramp.low)]:
            self.text(x + 14, y, number(value), size=10, fill=MUTED)
        self.text(self.right + 4, 0, ramp.label, "end", turn=90, fill=MUTED)

    def svg(self) -> str:
        width, height = round(self.right - self.left + 8), round(self.bottom - self.top + 8)
        root = Element("svg", xmlns="http://www.w3.org/2000/svg", width=str(width), height=str(height))
        root.set("xmlns:xlink", "http://www.w3.org/1999/xlink")
        root.set("viewBox", f"{self.left - 4:.0f} {self.top - 4:.0f} {width} {height}")
        root.set("font-family", "Helvetica, Arial, sans-serif")
        root.append(self.root)
        return NOT_XML.sub(" ", tostring(root, "unicode"))


def panels(canvases: Sequence[Canvas], width: float = 980, gap: float = 14) -> Canvas:
    """Drawings in rows, as many side by side as fit."""
    left, top = min(one.left for one in canvases), min(one.top for one in canvases)
    step_x = max(one.right for one in canvases) - left + gap
    step_y = max(one.bottom for one in canvases) - top + gap
    across, whole = max(1, int((width + gap) // step_x)), Canvas()
    for position, one in enumerate(canvases):
        x, y = position % across * step_x, position // across * step_y
        whole.add("g", transform=f"translate({x:.1f} {y:.1f})").append(one.root)
        whole.cover(x + one.left, y + one.top, x + one.right, y + one.bottom)
    return whole
