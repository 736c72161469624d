"""Reading the tables of `data.platemap`: long tables, grids, and workbooks of either."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from moa_lightning.errors import UserError
from moa_lightning.screen.columns import KNOWN, has_wells, known_names, recognise
from moa_lightning.screen.grids import Grid, grids_in
from moa_lightning.screen.tables import PARQUET, all_files, frame_of, kind, read_table, sheets, stem

_NO_NAME = re.compile(r"(?:sheet|tabelle|feuil|hoja)\s*\d*", re.IGNORECASE)


@dataclass(frozen=True)
class Map:
    table: pd.DataFrame  # recognised
    path: Path
    titles: tuple[str, ...]  # of the grid, the sheet and the file: any may name a plate or a layout
    original: tuple[str, ...]  # the columns as the file has them
    optional: bool = False  # a workbook's further sheet may be notes that join nothing


def read_maps(paths: Sequence[str | Path], columns: Mapping[str, str]) -> list[Map]:
    maps = []
    for path in all_files("data.platemap", paths):
        if not (found := _read(path, columns)):
            raise UserError(f"The plate map {path} has no filled row or well.")
        maps += found
    if paths and not maps:
        raise UserError(f"data.platemap={paths[0]} holds no table.")
    return maps


def _read(path: Path, columns: Mapping[str, str]) -> list[Map]:
    def as_map(table: pd.DataFrame, *titles: str, optional: bool = False) -> Map:
        named = tuple(title for title in (*titles, stem(path)) if title)
        return Map(recognise(table, columns, str(path)), path, named, tuple(table.columns), optional)

    if kind(path) in PARQUET:
        return [as_map(read_table(path))]
    maps, book = [], sheets(path)
    for sheet, rows in book.items():
        grids = grids_in(rows)
        table = None if grids and not any(has_wells(row, columns) for row in rows[:1]) else rows
        if table is not None and not (grids and len(grids[0].values) > len(rows)):
            long = frame_of(rows, path)
            maps += [as_map(long, sheet, optional=len(book) > 1)] if len(long) else []
            continue
        for grid in grids:
            if len(grid.values):
                name = _holds(grid, len(grids), sheet, len(book), stem(path), columns)
                long = pd.DataFrame({"well": grid.values.index, name: grid.values.array})
                maps.append(as_map(long, *(title for title in (grid.title, sheet) if title != name)))
    return maps


def _holds(grid: Grid, n_grids: int, sheet: str, n_sheets: int, file: str, columns: Mapping[str, str]) -> str:
    """The name of what a grid holds. One that does not say holds the perturbation."""
    for title in grid.title, sheet, file:
        if known_names([title], columns).get(title, "well") not in ("plate", "well"):
            return title
    perturbation = next((name for name in columns if name not in KNOWN), "compound")
    title = grid.title if n_grids > 1 else sheet if n_sheets > 1 else ""
    # Titles with a digit, such as `Plate 2`, tell plates apart rather than columns.
    return title if title and not _NO_NAME.fullmatch(title) and not re.search(r"\d", title) else perturbation
