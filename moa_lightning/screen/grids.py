"""Plate maps drawn as the plate: row letters down the side, column numbers along the top."""

from dataclasses import dataclass

import pandas as pd

from moa_lightning.screen.tables import Rows
from moa_lightning.screen.wells import ROWS


@dataclass(frozen=True)
class Grid:
    title: str  # from the corner cell, or else from the line above; may be empty
    values: pd.Series  # by well; blank wells are absent


def grids_in(rows: Rows) -> list[Grid]:
    """Every grid on a sheet, whether below or beside another."""
    found, rows = [], list(filter(any, rows))
    for top, row in enumerate(rows[:-1]):
        for left in range(len(row) - 2):
            if _row_letter(rows[top + 1], left) and (numbers := _numbering(row[left + 1 :])):
                if _row_letter(row, left) or (left and row[left].isdecimal()):
                    continue  # a grid's own values can count upwards too
                found.append(Grid(_title(rows, top, left), _values(rows[top + 1 :], left, numbers)))
    return found


def _row_letter(row: list[str], left: int) -> str | None:
    return letter if left < len(row) and (letter := row[left].upper()) in ROWS else None


def _numbering(cells: list[str]) -> list[int]:
    """The run 1, 2, 3... that these cells start with. Part of a plate may start later."""
    numbers: list[int] = []
    for cell in cells:
        if not cell.isdecimal() or (numbers and int(cell) != numbers[-1] + 1):
            break
        numbers.append(int(cell))
    return numbers if len(numbers) > 1 and numbers[0] > 0 else []


def _title(rows: Rows, top: int, left: int) -> str:
    if rows[top][left].casefold() not in ("", "<>", "row", "rows", "well", "row/col", "row/column"):
        return rows[top][left]
    above = rows[top - 1][left : left + 2] if top else []
    return "" if not above or _row_letter(above, 0) else (above[0] or above[-1])


def _values(rows: Rows, left: int, numbers: list[int]) -> pd.Series:
    wells, values = [], []
    for row in rows:
        if not (letter := _row_letter(row, left)):
            break
        for number, cell in zip(numbers, row[left + 1 :], strict=False):
            if cell:
                wells.append(f"{letter}{number:02}")
                values.append(cell)
    return pd.Series(values, wells, dtype="string")
