"""Well names, as instruments and people spell them."""

import re
from string import ascii_uppercase

import numpy as np
import pandas as pd

ROWS = [*ascii_uppercase, *(f"A{letter}" for letter in ascii_uppercase)]  # 1536 wells end at AF

_LETTERED = re.compile(r"(A?[A-Z])[\s_:/.-]*0*([1-9]\d?)")
_NUMBERED = re.compile(r"R(?:OW)?[\s_]*0*([1-9]\d?)[\s_,-]*C(?:OL)?[\s_]*0*([1-9]\d?)")


def locate(name: object) -> tuple[int, int]:
    """Row and column from zero, or -1 and -1 for a name that is no well."""
    text = str(name).strip().upper()
    if found := _LETTERED.fullmatch(text):
        return ROWS.index(found[1]), int(found[2]) - 1
    if (found := _NUMBERED.fullmatch(text)) and int(found[1]) <= len(ROWS):
        return int(found[1]) - 1, int(found[2]) - 1
    return -1, -1


def well_name(name: str) -> str:
    row, column = locate(name)
    return f"{ROWS[row]}{column + 1:02}" if row >= 0 else name.strip()


def normalise_wells(wells: pd.Series) -> pd.Series:
    """`a1`, `A 01`, `A - 1` and `r01c01` become `A01`. A name that is no well stays as it is."""
    codes, names = pd.factorize(wells)
    spelled = pd.array([well_name(str(name)) for name in names.tolist()], dtype="string")
    return pd.Series(spelled.take(codes, allow_fill=True), wells.index, name=wells.name)


def wells_at(rows: pd.Series, columns: pd.Series) -> pd.Series:
    """Wells from a column of rows (letters, or numbers from 1) and a column of columns."""
    row, column = (part.astype("string").str.strip() for part in (rows, columns))
    return normalise_wells((row + column).mask(row.str.isdecimal().fillna(False), "r" + row + "c" + column))


def well_position(wells: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Each well's row and column, from zero; -1 for a name that is no well."""
    codes, names = pd.factorize(wells)
    places = np.array([*map(locate, names), (-1, -1)])  # a missing well has code -1: the last
    return places[codes, 0], places[codes, 1]
