"""One table of features in a file, read a piece at a time: here Parquet, a workbook and SQLite."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from moa_lightning.errors import UserError
from moa_lightning.screen import tables
from moa_lightning.screen.columns import KNOWN, find, simple
from moa_lightning.screen.profiles.blocks import Piece, as_matrix, is_numeric
from moa_lightning.screen.roles import Role
from moa_lightning.screen.tables import reading
from moa_lightning.screen.values import as_text, decimal_mark

MAX_COLUMNS = 20_000
PIECE_VALUES = 2**21
AT_ONCE = 64  # columns of a Parquet file: Arrow holds some megabytes for each one that it reads


class Source:
    decimal: str | None = None
    worded: Set[str] = frozenset()  # columns known to hold text

    def __init__(self, path: Path, names: list[str], above: Sequence[list[str]] = ()) -> None:
        if len(names) > MAX_COLUMNS:
            raise UserError(
                f"{path} has {len(names):,} columns; the limit is {MAX_COLUMNS:,}. "
                "A row should be a cell, an image or a well, and a column a feature."
            )
        self.path, self.names = path, names
        # What holds for every row: a partition's folder (`plate=P1`), or Harmony's line above the header.
        stated = [unquote(part).split("=") for part in path.parent.parts if part.count("=") == 1]
        stated = [pair for pair in [*stated, *above] if len(pair) > 1 and pair[1] and not any(pair[2:])]
        self.constants = {
            name: pair[1]
            for pair in stated
            for name in ("cell_line", "batch", "plate", "well", "site")
            if simple(pair[0]) in KNOWN[name] and not find(names, KNOWN[name])
        }

    def pieces(self, roles: Mapping[str, Role]) -> Iterator[Piece]:
        """The rows in order. `roles` is by position: its names are used, and ignored columns are not read."""
        raise NotImplementedError


def kept_columns(roles: Mapping[str, Role]) -> dict[int, str]:
    return {number: name for number, (name, role) in enumerate(roles.items()) if role is not Role.IGNORED}


class Parquet(Source):
    def __init__(self, path: Path) -> None:
        with reading(path):
            schema = pq.read_schema(path)
        super().__init__(path, [field.name for field in schema if not pa.types.is_nested(field.type)])
        self.worded = {field.name for field in schema if not is_numeric(field.type)}

    def pieces(self, roles: Mapping[str, Role]) -> Iterator[Piece]:
        kept = {self.names[number]: name for number, name in kept_columns(roles).items()}
        numeric = [name for name in kept if roles[kept[name]] is Role.OPEN and name not in self.worded]
        apart = set(numeric) if len(numeric) > 2 * AT_ONCE else set()
        rest = [name for name in kept if name not in apart]
        text = [name for name in kept if name in self.worded]
        with (
            reading(self.path),
            pq.ParquetFile(self.path, read_dictionary=text, pre_buffer=False, buffer_size=2**20) as file,
        ):
            if not apart:
                for batch in file.iter_batches(PIECE_VALUES // len(kept), columns=rest):
                    yield Piece(pa.table(batch.columns, list(kept.values())))
                return
            for group in range(file.num_row_groups):
                values = np.empty((len(numeric), file.metadata.row_group(group).num_rows), np.float32)
                step = int(np.clip(PIECE_VALUES // 2 // max(values.shape[1], 1), 4, AT_ONCE))
                for start in range(0, len(numeric) if values.size else 0, step):
                    values[start : start + step] = as_matrix(
                        file.read_row_group(group, numeric[start : start + step])
                    )
                table = file.read_row_group(group, rest).rename_columns([kept[name] for name in rest])
                yield Piece(table, tuple(kept[name] for name in numeric), values)


class Sheet(Source):
    def __init__(self, path: Path, rows: tables.Rows) -> None:
        self._table = tables.frame_of(rows, path)
        super().__init__(path, list(self._table), rows[: tables.header_row(rows)])
        self.decimal = decimal_mark(cell for row in rows[: tables.HEAD_ROWS] for cell in row[:200])

    def pieces(self, roles: Mapping[str, Role]) -> Iterator[Piece]:
        kept = kept_columns(roles)
        yield Piece(pa.table({name: pa.array(self._table.iloc[:, number]) for number, name in kept.items()}))


@contextmanager
def database(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as connection:
            connection.text_factory = lambda content: content.decode(errors="replace")
            yield connection
    except sqlite3.Error as error:
        raise UserError(f"{path} cannot be read as SQLite ({error}). Export or copy it again.") from error


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class SqlTable(Source):
    def __init__(self, path: Path, table: str) -> None:
        self.table = table
        with database(path) as connection:
            names = connection.execute("SELECT name FROM pragma_table_info(?)", [table]).fetchall()
        super().__init__(path, [name for (name,) in names])

    def pieces(self, roles: Mapping[str, Role]) -> Iterator[Piece]:
        kept = kept_columns(roles)
        wanted = ", ".join(quoted(self.names[number]) for number in kept)
        with database(self.path) as connection:
            cursor = connection.execute(f"SELECT {wanted} FROM {quoted(self.table)}")
            while rows := cursor.fetchmany(max(PIECE_VALUES // 2 // len(kept), 1)):
                columns = zip(kept.values(), np.array(rows, object).T, strict=True)
                yield Piece(pa.table({name: _sql_column(values) for name, values in columns}))


def _sql_column(values: np.ndarray) -> pa.Array:
    """SQLite lets a column mix numbers and text, such as `nan`."""
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        return pa.array(map(as_text, values), pa.string())
