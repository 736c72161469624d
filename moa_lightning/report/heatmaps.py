"""Heat maps: of any table, of a classifier's mistakes, and of plates."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from moa_lightning.report.canvas import Canvas, number, panels
from moa_lightning.report.colours import DIVERGING, INK, MUTED, Ramp
from moa_lightning.screen.design import PLATE
from moa_lightning.screen.wells import ROWS, well_position

MOST_TIPS = 40_000  # squares of one figure that are named under the pointer
MOST_PIXELS = 600  # rows or columns of a heat map; more are averaged with their neighbours
SIDE = 28  # of a square, at most
MOST_PLATES = 200
EMPTY_WELL = "#cfd4da"
PLATE_SHAPES = [(2, 3), (4, 6), (8, 12), (16, 24), (32, 48)]
SHARE_OF_ROW = Ramp("share of the true class")


def heatmap(
    table: pd.DataFrame,
    ramp: Ramp,
    texts: np.ndarray | None = None,
    size: tuple[int, int] = (760, 620),
    side: int = SIDE,
) -> Canvas:
    """Rows and columns are named where there is room, and squares get their `texts` likewise."""
    canvas, values = Canvas(), table.to_numpy(float, na_value=np.nan)
    wide, tall = min(side, size[0] / table.shape[1]), min(side, size[1] / len(table))
    width, height = wide * table.shape[1], tall * len(table)
    if texts is not None and min(wide, tall) >= 17:
        for (row, column), text in np.ndenumerate(texts):
            colour = ramp(values[row, column])
            canvas.rect(column * wide, row * tall, wide - 1, tall - 1, f"#{colour.tobytes().hex()}")
            if text:
                x, y = (column + 0.5) * wide - 0.5, (row + 0.5) * tall - 0.5
                canvas.text(
                    x,
                    y,
                    text,
                    "middle",
                    size=9 + (side > SIDE) * 2,
                    fill="#ffffff" if colour.mean() < 130 else INK,
                )
    else:
        tips = []
        if values.size <= min(MOST_TIPS // 4, MOST_PIXELS * min(values.shape)):
            tips = [
                f"{table.index[row]} · {table.columns[column]}: {number(value)}" if value == value else ""
                for (row, column), value in np.ndenumerate(values)
            ]
        canvas.grid(0, 0, width, height, ramp(values if tips else _thinned(_thinned(values).T).T), tips)
    for row, name in enumerate(table.index if tall >= 8 else []):
        canvas.text(-5, (row + 0.5) * tall, name, "end", size=min(11, int(tall)), most=34)
    for column, name in enumerate(table.columns if wide >= 8 else []):
        turn = 45 if wide >= 16 else 90
        canvas.text(
            (column + 0.5) * wide, height + 7, name, "end", size=min(11, int(wide)), turn=turn, most=34
        )
    if table.index.name:
        canvas.text(canvas.left - 6, height / 2, table.index.name, "middle", turn=90, fill=MUTED)
    if table.columns.name:
        canvas.text(width / 2, canvas.bottom + 10, table.columns.name, "middle", fill=MUTED, most=60)
    return canvas


def _thinned(values: np.ndarray) -> np.ndarray:
    if len(values) <= MOST_PIXELS:
        return values
    return pd.DataFrame(values).groupby(np.arange(len(values)) * MOST_PIXELS // len(values)).mean().to_numpy()


def clustered(table: pd.DataFrame, linkage: np.ndarray, ramp: Ramp, groups: pd.Series) -> Canvas:
    """The rows in the order of SciPy's `linkage` over them, with its dendrogram and each row's group."""
    n = len(linkage) + 1
    order, waiting = [], [2 * n - 2]
    while waiting:
        node = waiting.pop()
        order += [node] if node < n else []
        waiting += [] if node < n else linkage[node - n, 1::-1].astype(int).tolist()
    table = table.iloc[order]
    canvas = heatmap(table, ramp, size=(640, 760))
    width, tall = min(SIDE * table.shape[1], 640), min(SIDE, 760 / n)
    start = width + 4
    for row, group in enumerate(groups.iloc[order] if tall >= 8 else []):
        canvas.text(start + 8, (row + 0.5) * tall, group, "middle", size=min(10, int(tall)), fill=MUTED)
    if tall < 8:  # too many rows to name: each group is named where its longest run lies
        ordered = groups.iloc[order].reset_index(drop=True)
        for _, run in ordered.groupby(ordered.ne(ordered.shift()).cumsum()):
            if len(run) * tall >= 10:
                first, last = run.index[0] * tall, (run.index[-1] + 1) * tall
                canvas.line([start] * 2, [first + 1, last - 1], MUTED, 2)
                canvas.text(start + 10, (first + last) / 2, run.iloc[0], "middle", size=10, fill=MUTED)
    x, y = np.full(2 * n - 1, start + 20.0), np.zeros(2 * n - 1)
    y[order] = (np.arange(n) + 0.5) * tall
    x[n:] += 110 * linkage[:, 2] / (linkage[:, 2].max(initial=0) or 1)
    path = ""
    for node, (a, b) in enumerate(linkage[:, :2].astype(int), n):
        y[node] = (y[a] + y[b]) / 2
        path += f"M{x[a]:.1f} {y[a]:.1f}H{x[node]:.1f}V{y[b]:.1f}H{x[b]:.1f}"
    canvas.add("path", d=path, fill="none", stroke=MUTED, stroke_width=".8")
    canvas.cover(0, 0, x.max(), 0)
    canvas.colour_bar(ramp)
    return canvas


def confusion_counts(table: pd.DataFrame, classes: Sequence[str] = ()) -> pd.DataFrame:
    """From the columns `label` and `predicted`: true classes down, predicted ones across."""
    counts = table.groupby(["label", "predicted"], observed=True).size().unstack(fill_value=0)
    names = sorted({*classes, *counts.index, *counts.columns})
    return counts.reindex(index=names, columns=names, fill_value=0)


def confusion(counts: pd.DataFrame, title: str, size: int = 420) -> Canvas:
    """Coloured by each row's shares, and numbered by counts."""
    shares = counts.div(counts.sum(axis=1), axis=0).rename_axis(index="true", columns="predicted")
    texts = counts.map(lambda n: "" if not n else str(n) if n < 10_000 else f"{n / 1000:.0f}k").to_numpy()
    canvas = heatmap(shares, SHARE_OF_ROW, texts, (size, size), side=40 if len(counts) < 6 else SIDE)
    canvas.title(title)
    return canvas


def count_maps(wells: pd.DataFrame, tips: pd.Series) -> Canvas | None:
    """Plate maps of `relative_count`, with lost cells in the warm colour."""
    return plate_maps(wells, wells["relative_count"], Ramp("cell count", 0, 2, DIVERGING[::-1]), tips)


def plate_maps(wells: pd.DataFrame, values: pd.Series, ramp: Ramp, tips: pd.Series) -> Canvas | None:
    """A map for each plate of `wells`, or None if no well has both a place and a value."""
    row, column = well_position(wells["well"])
    texts = wells["well"].astype(str) + " " + tips.astype("string").fillna("") + ": "
    texts += [number(value) if value == value else "none" for value in values.astype(float)]
    placed = wells[PLATE].assign(row=row, column=column, value=values.astype(float), tip=texts)[row >= 0]
    if placed["value"].isna().all():
        return None
    plates = list(placed.groupby(PLATE, observed=True))
    width = 384 if len(plates) <= 2 else 288 if len(plates) == 3 else 216 if len(plates) <= 24 else 144
    several_lines, maps = placed["cell_line"].nunique() > 1, []
    needed = (int(row.max()) + 1, int(column.max()) + 1)
    shape = next((known for known in PLATE_SHAPES if known[0] >= needed[0] and known[1] >= needed[1]), needed)
    for (line, name), plate in plates[:MOST_PLATES]:
        grid, named = np.full(shape, np.nan), np.full(shape, "", object)
        grid[plate["row"], plate["column"]], named[plate["row"], plate["column"]] = (
            plate["value"],
            plate["tip"],
        )
        canvas, side = Canvas(), width / shape[1]
        canvas.grid(
            0,
            0,
            width,
            side * shape[0],
            ramp(grid, EMPTY_WELL),
            list(named.flat) if len(placed) <= MOST_TIPS else (),
        )
        step = int(np.ceil(11 / side))
        for place in range(0, shape[0] if width > 144 else 0, step):
            canvas.text(-7, (place + 0.5) * side, ROWS[place], "middle", size=8, fill=MUTED)
        for place in range(0, shape[1] if width > 144 else 0, step):
            canvas.text((place + 0.5) * side, -6, place + 1, "middle", size=8, fill=MUTED)
        title = f"{line} · {name}" if several_lines and str(line) not in str(name) else name
        canvas.text(0, canvas.top - 8, title, most=int(width / 7.5))
        maps.append(canvas)
    whole = panels(maps, width=980, gap=10)
    if len(plates) > MOST_PLATES:
        whole.title(f"The first {MOST_PLATES} of {len(plates):,} plates")
    whole.colour_bar(ramp)
    return whole
