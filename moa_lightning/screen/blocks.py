"""A run of a feature table's rows, sorted into metadata and features."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from moa_lightning.screen.roles import Role, roles_of
from moa_lightning.screen.tables import unguarded
from moa_lightning.screen.values import as_text, decimal_mark, to_number

TEXT_SHARE = 0.2  # a column with more words than this among its filled cells is metadata


@dataclass(frozen=True)
class Block:
    metadata: pd.DataFrame
    names: tuple[str, ...]
    values: np.ndarray  # features × rows, float32

    def __len__(self) -> int:
        return len(self.metadata)

    def take(self, rows: np.ndarray) -> "Block":
        """`rows` are positions, ascending."""
        if len(rows) == len(self):
            return self
        values = self.values.take(rows, axis=1)
        return replace(self, metadata=self.metadata.iloc[rows].reset_index(drop=True), values=values)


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


def categorical(column: pa.Array) -> pd.Series:
    """Any column as trimmed text; blanks are missing."""
    if not pa.types.is_dictionary(column.type):
        column = (column.cast(pa.string()) if pa.types.is_null(column.type) else column).dictionary_encode()
    texts = [unguarded(as_text(value)) or None for value in column.dictionary.to_pylist()]
    codes, names = pd.factorize(np.array([*texts, None], object))
    codes = codes[column.indices.cast(pa.int32()).fill_null(-1).to_numpy()]
    return pd.Series(pd.Categorical.from_codes(codes, pd.Index(names, dtype="string"), validate=False))


class Sorter:
    """Tells metadata from features, by name and then by content, and remembers what it saw."""

    def __init__(self, columns: Mapping[str, str], metadata: Collection[str]) -> None:
        self.columns = columns
        self.seen: dict[str, Role] = {}
        self.words: Counter[str] = Counter()  # by column: cells with text that is no number
        self.numbers: Counter[str] = Counter()
        self.settled: dict[str, bool] = {}  # whether a column is text, once the whole table has been seen
        self._metadata = metadata
        self._roles: dict[tuple[str, ...], dict[str, Role]] = {}
        self._as_text: set[str] = set()
        self._as_numbers: set[str] = set()

    def roles(self, names: Sequence[str]) -> dict[str, Role]:
        if (header := tuple(names)) not in self._roles:
            self._roles[header] = roles_of(header, self.columns, self._metadata)
        return self._roles[header]

    def block(
        self, table: pa.Table, roles: Mapping[str, Role], where: str, decimal: str | None = None
    ) -> Block:
        """`table` may lack the ignored columns. Columns that `roles` lacks are metadata."""
        self.seen |= roles
        metadata, features = {}, {}
        for name, chunks in zip(table.column_names, table.columns, strict=True):
            role = roles.get(name, Role.METADATA)
            if role is Role.IGNORED:
                continue
            column = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
            numbers = None if role is Role.METADATA else self._numbers(name, column, where, decimal)
            if numbers is None:
                metadata[name] = categorical(column)
            elif role is Role.PLACE:
                metadata[name] = pd.Series(numbers.to_numpy(zero_copy_only=False), dtype=float)
            else:
                features[name] = (
                    numbers if numbers.type == pa.float32() else numbers.cast(pa.float32(), False)
                )
        values = np.empty((0, len(table)), np.float32)
        if features:
            values = pa.record_batch(features).to_tensor(null_to_nan=True, row_major=False).to_numpy().T
        return Block(pd.DataFrame(metadata, pd.RangeIndex(len(table))), tuple(features), values)

    def settle(self) -> bool:
        """Decide the columns that were text in some blocks and numbers in others. True if there were any."""
        torn = (self._as_text & self._as_numbers) - self.settled.keys()
        for name in torn:
            self.settled[name] = self.words[name] > TEXT_SHARE * (self.words[name] + self.numbers[name])
        return bool(torn)

    def _numbers(self, name: str, column: pa.Array, where: str, decimal: str | None) -> pa.Array | None:
        """The column as numbers, or None if it is text."""
        if self.settled.get(name):
            return None
        kind = column.type
        if pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind):
            self.numbers[name] += len(column) - column.null_count
            self._as_numbers.add(name)
            return column
        text = pc.utf8_trim_whitespace(column.cast(pa.string()))
        if decimal != "," or not pc.any(pc.match_substring(text, ".")).as_py():
            try:
                plain = pc.if_else(pc.equal(text, ""), None, text).cast(pa.float64())
                return self._numbers(name, plain, where, decimal)
            except pa.ArrowInvalid:
                pass
        encoded = text.fill_null("").dictionary_encode()
        texts, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
        decimal = decimal or decimal_mark(texts[:1000])
        parsed = [to_number(text, decimal, f"Column {name} of {where}") for text in texts]
        values = np.array(parsed, float)[codes]
        words = int(np.array([number is None for number in parsed], bool)[codes].sum())
        numbers = int(np.isfinite(values).sum())
        self.words[name] += words
        self.numbers[name] += numbers
        if self.settled.get(name, words > TEXT_SHARE * (words + numbers)):
            self._as_text.add(name)
            return None
        self._as_numbers.add(name)
        return pa.array(values)
