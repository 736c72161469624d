"""A report: one HTML file that needs nothing else, and an SVG file for each of its figures."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template

from moa_lightning.files import whole
from moa_lightning.report.canvas import Canvas
from moa_lightning.report.colours import RED
from moa_lightning.report.pictures import Picture

TEMPLATES = Path(__file__).with_name("templates")
FIRST_ROWS = 12  # of a table, until the reader asks for more
MOST_BYTES = 3_500_000  # of one table: about 40,000 rows of calls


@dataclass
class Section:
    title: str
    text: str
    blocks: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class Page:
    """Figures, tables and galleries join the latest section. A section that gets none is not shown."""

    title: str
    subtitle: str
    simulated: bool
    findings: list[str] = field(default_factory=list)  # the first is the headline
    warnings: list[str] = field(default_factory=list)
    numbers: dict[str, str] = field(default_factory=dict)  # by what they count
    sections: list[Section] = field(default_factory=list)
    figures: dict[str, str] = field(default_factory=dict)

    def section(self, title: str, text: str = "") -> None:
        self.sections.append(Section(title, text))

    def text(self, text: str) -> None:
        self._add("text", text=text)

    def figure(self, name: str, canvas: Canvas | None, caption: str) -> None:
        if canvas is None:
            return
        if self.simulated:  # the SVG file travels without the page
            canvas.text(canvas.right - 5, canvas.bottom + 6, "simulated data", "end", size=9, fill=RED)
        self.figures[name] = canvas.svg()
        self._add("figure", name=name, caption=caption, width=round(canvas.right - canvas.left + 8))

    def gallery(self, pictures: Sequence[Picture], caption: str, legend: Mapping[str, str] = {}) -> None:
        if pictures:
            self._add("gallery", pictures=pictures, caption=caption, legend=legend)

    def table(self, table: pd.DataFrame | None, caption: str) -> None:
        """Columns with nothing in them are left out."""
        if table is None or table.empty:
            return
        table = table.dropna(axis=1, how="all")
        rows, size = [], 0
        for row in zip(*(_texts(column[: MOST_BYTES // 20]) for _, column in table.items()), strict=True):
            text = "".join(row)
            size += len(text.encode()) + 3 * len(row) + 5 * sum(map(text.count, "<>&'"))  # as escaped
            if size > MOST_BYTES:
                break
            rows.append(row)
        if len(rows) < len(table):
            caption += f" These are the first {len(rows):,} of {len(table):,} rows."
        columns = [
            (str(name).replace("_", " "), column.dtype.kind in "iuf") for name, column in table.items()
        ]
        self._add("table", columns=columns, rows=rows, caption=caption)

    def write(self, folder: Path) -> Path:
        for name, svg in self.figures.items():
            _write(svg, folder / "figures" / f"{name}.svg")
        script = (TEMPLATES / "page.js").read_text(encoding="utf-8")
        allowed = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
        html = _template().render(page=self, script=script, allowed=allowed, first_rows=FIRST_ROWS)
        _write(html, folder / "report.html")
        return folder / "report.html"

    def _add(self, kind: str, **content: Any) -> None:
        self.sections[-1].blocks.append({"kind": kind, **content})


def counted(n: int, noun: str, plural: str = "") -> str:
    return f"{n:,} {noun if n == 1 else plural or noun + 's'}"


def _texts(column: pd.Series) -> list[str]:
    def text(value: Any) -> str:
        if isinstance(value, bool):
            return "yes" if value else "no"
        if isinstance(value, float):
            return f"{value:.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.3g}"
        return "" if value is None else str(value)

    return [*map(text, column.astype(object).where(column.notna(), None))]


@cache
def _template() -> Template:
    loader = FileSystemLoader(TEMPLATES)
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    return environment.get_template("page.html")


def _write(text: str, path: Path) -> None:
    with whole(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="replace", newline="\n")
