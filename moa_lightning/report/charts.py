"""Bars, points, lines and boxes on axes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from moa_lightning.report.canvas import Canvas, number
from moa_lightning.report.colours import BLUE, FAINT, GREY, INK, MUTED, Mark, marks

MOST_FEATURES = 20
MOST_TIPS = 800  # points of one kind that are named under the pointer


class Scale:
    """From the range of some values to `length` pixels, with round numbers to mark."""

    def __init__(self, values: ArrayLike, length: float, label: str = "", pad: float = 0.04) -> None:
        known = np.asarray(values, float).ravel()
        known = known[np.isfinite(known)]
        low, high = (known.min(), known.max()) if known.size else (0.0, 1.0)
        if high - low <= 1e-9 * (size := max(abs(high), 1)):
            low, high = low - size / 2, high + size / 2
        self.low, self.high = low - pad * (high - low), high + pad * (high - low)
        self.length, self.label = length, label
        rough = (high - low) / np.clip(length / 45, 2.5, 7)
        steps = np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10(rough))
        step = steps[np.argmax(steps >= rough * 0.999)]
        counts = np.arange(np.ceil(self.low / step - 1e-9), np.floor(self.high / step + 1e-9) + 1)
        self.ticks = {float(value): number(value) for value in counts * step}

    def __call__(self, values: Any) -> Any:
        return (np.asarray(values, float) - self.low) / (self.high - self.low) * self.length

    def marked(self, ticks: Mapping[float, str]) -> "Scale":
        self.ticks = dict(ticks)
        return self

    def whole_numbers(self) -> "Scale":
        return self.marked({value: text for value, text in self.ticks.items() if value.is_integer()})


class Axes(Canvas):
    def __init__(self, x: Scale, y: Scale, title: str = "") -> None:
        super().__init__()
        self.x, self._y = x, y
        for value, text in y.ticks.items():
            self.line([0, x.length], [self.y(value)] * 2, FAINT)
            self.text(-6, self.y(value), text, "end", size=10, fill=MUTED)
        for value, text in x.ticks.items():
            self.line([x(value)] * 2, [y.length, y.length + 4], GREY)
            self.text(x(value), y.length + 12, text, "middle", size=10, fill=MUTED)
        self.line([0, 0, x.length], [0, y.length, y.length], GREY)
        if x.label:
            self.text(x.length / 2, y.length + 28, x.label, "middle", fill=MUTED, most=70)
        if y.label:
            self.text(self.left - 4, y.length / 2, y.label, "middle", turn=90, fill=MUTED)
        if title:
            self.title(title, most=int(x.length / 6.5))

    def y(self, values: Any) -> Any:
        return self._y.length - self._y(values)

    def points(self, x: ArrayLike, y: ArrayLike, mark: Mark, size: float = 6, tips: ArrayLike = ()) -> None:
        across, down, names = self.x(x), self.y(y), np.asarray(tips, object)
        known = np.isfinite(across + down)
        named = list(names[known]) if 0 < len(names) <= MOST_TIPS else []
        self.dots(across[known], down[known], mark, size, named)

    def curve(self, x: ArrayLike, y: ArrayLike, mark: Mark) -> None:
        across, down = self.x(x), self.y(y)
        if (known := np.isfinite(across + down)).any():
            self.line(across[known], down[known], mark.colour, 1.8, dashed=mark.square)
        if known.sum() <= 12:
            self.points(x, y, mark, 5)


def bars(table: pd.DataFrame, label: str, colours: Mapping[str, str] = {}, high: float = 0) -> Canvas:
    """A bar for each row: `name`, `value`, and optionally `series`, `low` and `high` of an interval."""
    table = table.reindex(columns=["name", "value", "series", "low", "high"])
    table["series"] = table["series"].astype("string").fillna("")
    series = list(table["series"].unique())
    colours = {name: mark.colour for name, mark in marks(series).items()} | dict(colours)
    reach = [0, high, *table[["value", "low", "high"]].to_numpy(float).ravel()]
    x, canvas = Scale(reach, 330, pad=0), Canvas()
    thick, gap = (14, 3) if len(series) == 1 else (12, 10)
    height = len(table) * thick + table["name"].nunique() * gap + gap
    for value, text in x.ticks.items():
        canvas.line([x(value)] * 2, [0, height], FAINT if value else GREY)
        canvas.text(x(value), height + 10, text, "middle", size=10, fill=MUTED)
    canvas.text(x.length / 2, height + 26, label, "middle", fill=MUTED, most=70)
    y = gap
    for name, rows in table.groupby("name", sort=False):
        canvas.text(-8, y + len(rows) * thick / 2, name, "end", most=48)
        for _, value, kind, low, top in rows.itertuples(index=False):
            start, end = sorted([x(0), x(np.nan_to_num(value))])
            canvas.rect(start, y, end - start, thick - 1, colours.get(kind, GREY), kind)
            if pd.notna(low):
                canvas.line(x([low, top]), [y + thick / 2 - 0.5] * 2, INK)
            beyond = np.nanmax([end, x(top)]) + 4
            text = "none" if pd.isna(value) else f"{value:.2f}" if high else number(value)
            canvas.text(beyond, y + thick / 2, text, size=9, fill=MUTED)
            y += thick
        y += gap
    if len(series) > 1:
        canvas.legend({name: Mark(colours.get(name, GREY), True) for name in series})
    return canvas


def importance_bars(table: pd.DataFrame) -> Canvas:
    best = table.nlargest(MOST_FEATURES, "importance")
    return bars(best.rename(columns={"feature": "name", "importance": "value"}), "importance")


def scatter(
    x: pd.Series, y: pd.Series, kinds: pd.Series, tips: pd.Series, title: str, known: Mapping[str, Mark] = {}
) -> Canvas:
    """The commonest kinds get a mark each, unless it is `known`. The others are grey, and lie beneath."""
    axes = Axes(Scale(x, 290, str(x.name)), Scale(y, 250, str(y.name)), title)
    common = [name for name in kinds.value_counts().index if name not in known][:16]
    legend = dict(known) | marks(sorted(common))
    kinds = kinds.where(kinds.isin(list(legend)), "others")
    legend = {
        name: mark for name, mark in ({"others": Mark("#dde1e6")} | legend).items() if (kinds == name).any()
    }
    for name, mark in legend.items():
        rows = kinds == name
        axes.points(x[rows], y[rows], mark, 6 if len(x) < 2000 else 3, tips[rows])
    axes.legend(legend)
    return axes


def boxes(values: pd.Series, at: pd.Series, x: Scale, y: Scale, title: str) -> Canvas:
    """Quartiles and range at each position, under the values themselves."""
    axes = Axes(x, y, title)
    for position, some in values.groupby(at):
        middle = x(position)
        lowest, lower, median, upper, highest = axes.y(some.quantile([0, 0.25, 0.5, 0.75, 1]))
        axes.line([middle] * 2, [lowest, highest], MUTED)
        axes.rect(middle - 12, upper, 24, lower - upper, "#bcd8ec")
        axes.line([middle - 12, middle + 12], [median] * 2, INK, 2)
    axes.points(at + np.random.default_rng(0).uniform(-0.12, 0.12, len(at)), values, Mark(BLUE), 4)
    return axes
