"""Metadata of millions of rows, with its text as categories."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from moa_lightning.screen.tables import unguarded
from moa_lightning.screen.values import as_text

Key = TypeVar("Key")


def as_slice(rows: np.ndarray) -> slice | np.ndarray:
    """Ascending positions, as a slice if they have no gap: that takes them without a copy."""
    return slice(rows[0], rows[-1] + 1) if len(rows) and rows[-1] - rows[0] == len(rows) - 1 else rows


def stack_tables(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """`pd.concat`, except that categorical columns stay so where their categories differ."""
    if len(tables) == 1:
        return tables[0].reset_index(drop=True)
    stacked = {}
    for name in dict.fromkeys(name for table in tables for name in table):
        parts = [table[name] if name in table else pd.Series(np.nan, table.index) for table in tables]
        if any(part.dtype == "category" for part in parts):
            parts = [part if part.dtype == "category" else categorical(pa.array(part)) for part in parts]
            stacked[name] = pd.Series(pd.api.types.union_categoricals(parts))
        else:
            stacked[name] = pd.concat(parts, ignore_index=True)
    return pd.DataFrame(stacked, pd.RangeIndex(sum(map(len, tables))))


def values_at(column: pd.Series, rows: np.ndarray) -> list[object]:
    """As Python objects; a missing category is None."""
    if column.dtype != "category":
        return column.iloc[rows].tolist()
    return np.array([*column.cat.categories.to_numpy(object), None])[
        column.cat.codes.to_numpy()[rows]
    ].tolist()


def numbered(keys: Iterable[Key], numbers: dict[Key, int]) -> np.ndarray:
    """Each key's number. New keys get the next ones."""
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


def as_categories(table: pd.DataFrame) -> pd.DataFrame:
    """Text that will be repeated for millions of cells."""
    return table.astype(dict.fromkeys(table.select_dtypes(exclude=["number", "bool"]), "category"))


def categorical(column: pa.Array) -> pd.Series:
    """Any column as trimmed text; blanks are missing."""
    if not pa.types.is_dictionary(column.type):
        column = (column.cast(pa.string()) if pa.types.is_null(column.type) else column).dictionary_encode()
    texts = [unguarded(as_text(value)) or None for value in column.dictionary.to_pylist()]
    codes, names = pd.factorize(np.array([*texts, None], object))
    codes = codes[column.indices.cast(pa.int32()).fill_null(-1).to_numpy()]
    return pd.Series(pd.Categorical.from_codes(codes, pd.Index(names, dtype="string"), validate=False))
