"""A run of a feature table's rows, sorted into metadata and features."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from moa_lightning.screen.frames import as_slice, categorical
from moa_lightning.screen.roles import Role, roles_of
from moa_lightning.screen.values import decimal_mark, to_number

TEXT_SHARE = 0.2  # a column with more words than this among its filled cells is metadata


@dataclass(frozen=True)
class Piece:
    """Rows as a reader gives them: columns yet to be sorted, and those that it has made a matrix of."""

    table: pa.Table
    names: tuple[str, ...] = ()
    values: np.ndarray | None = None  # features × rows, float32

    def __len__(self) -> int:
        return len(self.table) if self.values is None else self.values.shape[1]

    @property
    def nbytes(self) -> int:
        return self.table.get_total_buffer_size() + (0 if self.values is None else self.values.nbytes)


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
        values = self.values[:, as_slice(rows)]
        return replace(
            self, metadata=self.metadata.iloc[as_slice(rows)].reset_index(drop=True), values=values
        )


def is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind)


def as_matrix(table: pa.Table) -> np.ndarray:
    """Columns × rows, with NaN for nulls."""
    return table.combine_chunks().to_batches()[0].to_tensor(null_to_nan=True, row_major=False).to_numpy().T


def _is_text(words: int, numbers: int) -> bool:
    """A single word among numbers is a unit or a remark."""
    return words > TEXT_SHARE * (words + numbers) and (words > 1 or numbers < 2)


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

    def block(self, piece: Piece, roles: Mapping[str, Role], where: str, decimal: str | None = None) -> Block:
        """Columns that `roles` lacks are metadata. The piece has at least one row."""
        self.seen |= roles
        metadata, features, table = {}, {}, piece.table
        names, values = piece.names, piece.values
        if values is not None and (text := [name for name in names if self.settled.get(name)]):
            metadata = {name: categorical(pa.array(values[names.index(name)])) for name in text}
            names, values = tuple(name for name in names if name not in text), values[~np.isin(names, text)]
        for name, kind, column in zip(table.column_names, table.schema.types, table.columns, strict=True):
            role = roles.get(name, Role.METADATA)
            if role is Role.METADATA or self.settled.get(name):
                numbers = None
            else:
                numbers = column if is_numeric(kind) else self._numbers(name, column, where, decimal)
            if numbers is None:
                metadata[name] = categorical(column.combine_chunks())
            elif role is Role.PLACE:
                metadata[name] = pd.Series(np.asarray(numbers, float))
            else:
                features[name] = numbers
        if features:
            with np.errstate(over="ignore"):
                more = as_matrix(pa.table(features)).astype(np.float32, copy=False)
            names, values = (*names, *features), more if values is None else np.vstack([values, more])
        values = np.empty((0, len(piece)), np.float32) if values is None else values
        counts = np.full(len(names), len(piece))
        if not (finite := np.isfinite(values)).all():
            values, counts = np.where(finite, values, np.float32("nan")), finite.sum(axis=1)
        self.numbers.update(dict(zip(names, counts.tolist(), strict=True)))
        self._as_numbers.update(name for name, count in zip(names, counts.tolist(), strict=True) if count)
        return Block(pd.DataFrame(metadata, pd.RangeIndex(len(piece)), copy=False), names, values)

    def settle(self) -> bool:
        """Decide the columns that were text in some blocks and numbers in others. True if there were any."""
        torn = (self._as_text & self._as_numbers) - self.settled.keys()
        for name in torn:
            self.settled[name] = _is_text(self.words[name], self.numbers[name])
        return bool(torn)

    def _numbers(
        self, name: str, column: pa.ChunkedArray, where: str, decimal: str | None
    ) -> pa.Array | None:
        """A column of text as numbers, or None if it holds words."""
        text = pc.utf8_trim_whitespace(column.cast(pa.string()).combine_chunks())
        if decimal != "," or not pc.any(pc.match_substring(text, ".")).as_py():
            with suppress(pa.ArrowInvalid):
                return pc.if_else(pc.equal(text, ""), None, text).cast(pa.float64())
        encoded = text.fill_null("").dictionary_encode()
        texts, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
        decimal = decimal or decimal_mark(texts[:1000])
        parsed = [to_number(text, decimal, f"Column {name} of {where}") for text in texts]
        values = np.array(parsed, float)[codes]
        words = int(np.array([number is None for number in parsed], bool)[codes].sum())
        numbers = int(np.isfinite(values).sum())
        self.words[name] += words
        if self.settled.get(name, _is_text(words, numbers)):
            self._as_text.add(name)
            self.numbers[name] += numbers
            return None
        return pa.array(values)
