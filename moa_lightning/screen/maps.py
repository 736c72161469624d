"""Reading the tables of `data.platemap`: long tables, grids, and workbooks of either."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from moa_lightning.errors import UserError
from moa_lightning.screen.columns import has_wells, known_names, recognise
from moa_lightning.screen.grids import grids_in
from moa_lightning.screen.tables import PARQUET, all_files, frame_of, kind, read_table, sheets, stem

# Titles that tell plates apart, or say nothing, rather than name what a grid holds.
_NO_COLUMN = re.compile(r"\d|plate|layout|map|sheet|screen|^$", re.IGNORECASE)


@dataclass(frozen=True)
class Map:
    table: pd.DataFrame  # recognised
    path: Path
    titles: tuple[str, ...]  # of the grid, the sheet and the file: any may name a plate or a layout
    original: tuple[str, ...]  # the columns as the file has them
    guessed: bool = False  # an untitled grid is taken to hold the perturbation
    optional: bool = False  # a workbook's further sheet may be notes that join nothing


def read_maps(
    paths: Sequence[str | Path], columns: Mapping[str, str], perturbation: str = "compound"
) -> list[Map]:
    maps = []
    for path in all_files("data.platemap", paths):
        if not (found := _read(path, columns, perturbation)):
            raise UserError(f"The plate map {path} has no filled row or well.")
        maps += found
    if paths and not maps:
        raise UserError(f"data.platemap={paths[0]} holds no table.")
    titled = {name for one in maps if not one.guessed for name in one.table}
    return [_named_after_file(one) if one.guessed and one.table.columns[1] in titled else one for one in maps]


def _named_after_file(one: Map) -> Map:
    """Beside compound.csv, donor.csv holds donors."""
    if _NO_COLUMN.search(name := stem(one.path)):
        return one
    return replace(one, table=one.table.set_axis(["well", name], axis=1), original=("well", name))


def _read(path: Path, columns: Mapping[str, str], perturbation: str) -> list[Map]:
    def as_map(table: pd.DataFrame, titles: Sequence[str] = (), **flags: bool) -> Map:
        named = tuple(title for title in (*titles, stem(path)) if title)
        return Map(recognise(table, columns, str(path)), path, named, tuple(table.columns), **flags)

    if kind(path) in PARQUET:
        return [as_map(read_table(path))]
    book = sheets(path)
    grids = {
        sheet: [] if has_wells(rows[0], columns) and rows[0][1:3] != ["1", "2"] else grids_in(rows)
        for sheet, rows in book.items()
    }
    if any(grids.values()) and not any(len(grid.values) for found in grids.values() for grid in found):
        return []
    maps = []
    for sheet, rows in book.items():
        if not grids[sheet] and len(long := frame_of(rows, path)):
            maps.append(as_map(long, [sheet], optional=len(book) > 1))
        for grid in (grid for grid in grids[sheet] if len(grid.values)):
            title = _holds([grid.title, sheet, stem(path)], len(grids[sheet]) > 1, len(book) > 1, columns)
            name = title or perturbation
            long = pd.DataFrame({"well": grid.values.index, name: grid.values.array})
            maps.append(
                as_map(long, [other for other in (grid.title, sheet) if other != title], guessed=not title)
            )
    return maps


def _holds(
    titles: list[str], other_grids: bool, other_sheets: bool, columns: Mapping[str, str]
) -> str | None:
    """What a grid holds, by its own title, its sheet's or its file's."""
    for title in titles:
        if known_names([title], columns).get(title, "well") not in ("plate", "well"):
            return title
    own = titles[0] if other_grids or titles[0].count(" ") < 2 else ""
    return next((title for title in (own, titles[1] * other_sheets) if not _NO_COLUMN.search(title)), None)
