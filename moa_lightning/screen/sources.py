"""One table of features in a file, read a piece at a time: text, Parquet, a workbook or SQLite."""

import codecs
import re
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from moa_lightning.errors import UserError
from moa_lightning.screen import tables
from moa_lightning.screen.columns import KNOWN, find, simple
from moa_lightning.screen.roles import Role
from moa_lightning.screen.tables import reading
from moa_lightning.screen.values import as_text, decimal_mark, to_number

MAX_COLUMNS = 20_000
PIECE_BYTES = 2**22  # of text, for each thread
PIECE_VALUES = 2**22
NULLS = [
    "",
    "NA",
    "na",
    "N/A",
    "n/a",
    "#N/A",
    "NULL",
    "null",
    "None",
]  # the usual ones; others cost a second try


class Source:
    decimal: str | None = None

    def __init__(self, path: Path, names: list[str], above: tables.Rows = ()) -> None:  # type: ignore[assignment]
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

    def pieces(self, roles: Mapping[str, Role]) -> Iterator[pa.Table]:
        """The rows in order. `roles` is by position: its names are used, and ignored columns are not read."""
        raise NotImplementedError


def _kept(roles: Mapping[str, Role]) -> dict[int, str]:
    return {number: name for number, (name, role) in enumerate(roles.items()) if role is not Role.IGNORED}


class Text(Source):
    def __init__(self, path: Path) -> None:
        with reading(path), pa.input_stream(path) as file:
            head = file.read(2**14)
            while (
                head.count(b"\n") + head.count(b"\r") < 40
                and len(head) < 2**22
                and (more := file.read(len(head)))
            ):
                head += more
            if len(head) >= 2**14:  # end on a whole line, and so on a whole character
                end = max(head.rfind(b"\n"), head.rfind(b"\r")) + 1 or len(head)
                head = head[: end + end % 2 if head.startswith(codecs.BOM_UTF16_LE) else end]
            self.encoding = tables.encoding_of(head, path)
            text = head.decode(self.encoding)
            self.separator = tables.separator_of(text)
            rows = list(islice(tables.split_rows(text, self.separator), tables.HEAD_ROWS))
        if not any(map(any, rows)):
            raise UserError(f"{path} is empty.")
        start = tables.header_row(rows)
        self._header = header = rows[start]
        self._sample = [row for row in rows[start + 1 :] if any(row)]
        self._skip = start + 1
        if "ImageNumber" in (below := rows[start + 1] if self._sample else []) or (
            start and "Image" in rows[0]
        ):
            # CellProfiler can put all objects in one file, with their names in a row of their own.
            start += "ImageNumber" in below
            self._header, self._sample, self._skip = rows[start], rows[start + 1 :], start + 1
            header = [_of_object(*pair) for pair in zip(rows[start - 1], rows[start], strict=False)]
        width = max(len(header), min(map(len, self._sample), default=0))
        if width == len(header) + 1 and all(row[-1] for row in self._sample):
            header = ["", *header]  # R gives its row names no header
        cells = [cell for row in self._sample[:20] for cell in row[:200]]
        self.decimal = "." if self.separator == "," or "," not in "".join(cells) else decimal_mark(cells)
        if self.separator == "," and any(
            re.fullmatch(r"-?[\d.]+,[\d,.]+", cell) for cell in cells if "," in cell
        ):
            self.decimal = decimal_mark(cells)
        super().__init__(path, tables.column_names(header, width), rows[:start])
        self.worded = {n for row in self._sample[:2] for n, cell in enumerate(row) if _is_word(cell)}
        del self._sample

    def pieces(self, roles: Mapping[str, Role]) -> Iterator[pa.Table]:
        kept = _kept(roles)
        text = dict.fromkeys(kept.values(), pa.string())
        typed = text | {
            name: pa.float32() if roles[name] is Role.OPEN else pa.float64()
            for number, name in kept.items()
            if roles[name] is not Role.METADATA and number not in self.worded
        }
        with reading(self.path):
            for lines in self._lines():
                for types in typed, text:
                    try:
                        table = self._parse(lines, list(roles), types)
                    except pa.ArrowInvalid:
                        continue
                    if types is typed or not self._repeats_header(lines):
                        break
                else:
                    table = self._parse_loosely(lines, kept)
                yield table

    def _lines(self) -> Iterator[bytes]:
        """Whole rows below the header, as UTF-8."""
        size = PIECE_BYTES * min(pa.cpu_count(), 8)
        with pa.input_stream(self.path) as file:
            plain = self.encoding == "utf_8"
            stream = file if plain else pa.transcoding_input_stream(file, self.encoding, "utf_8")
            size = min(size, self.path.stat().st_size * (1 if plain and file.seekable() else 30) + 1)
            lines, skip = stream.read(size), self._skip
            while lines:
                more = stream.read(size)
                if skip:
                    lines, skip = lines[self._length_of(lines, skip) :], 0
                end = _last_row_end(lines) if more else len(lines)
                if lines[:end].strip():
                    yield lines[:end]
                lines = lines[end:] + more

    def _length_of(self, lines: bytes, n_rows: int) -> int:
        end, quotes = 0, 0
        for line in re.finditer(rb"[^\r\n]*(?:\r\n?|\n|$)", lines):
            end, quotes = line.end(), quotes + line[0].count(b'"')
            n_rows -= quotes % 2 == 0 or n_rows > 1
            if not n_rows:
                break
        return end

    def _parse(self, lines: bytes, names: list[str], types: dict[str, pa.DataType]) -> pa.Table:
        return pyarrow.csv.read_csv(
            pa.BufferReader(lines),
            pyarrow.csv.ReadOptions(
                column_names=names, block_size=PIECE_BYTES + 2**20, use_threads=len(lines) > 2 * 2**20
            ),
            pyarrow.csv.ParseOptions(delimiter=self.separator, newlines_in_values=b'"' in lines),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=NULLS,
                decimal_point=self.decimal or ".",
            ),
        )

    def _repeats_header(self, lines: bytes) -> bool:
        return max(self._header, key=len).encode() in lines

    def _parse_loosely(self, lines: bytes, kept: dict[int, str]) -> pa.Table:
        """For files that were joined or edited: repeated headers, notes, rows without their last blanks."""
        width = len(self.names)
        rows = list(tables.split_rows(lines.decode(errors="replace"), self.separator))
        if 1 < len(rows[-1]) < width and not lines.endswith((b"\n", b"\r")):
            raise UserError(f"{self.path} ends in the middle of a row. Export or copy it again.")
        rows = [row for row in rows if sum(map(bool, row)) > 1 and row != self._header]
        for row in rows:
            tables.check_width(row, width, self.path)
        rows = [row + [""] * (width - len(row)) for row in rows]
        return pa.table({name: pa.array([row[n] for row in rows], pa.string()) for n, name in kept.items()})


def _of_object(owner: str, name: str) -> str:
    return name if owner in ("", "Image") and name.startswith(("Image", "Metadata")) else f"{owner}_{name}"


def _is_word(cell: str) -> bool:
    return (
        not cell[:1].isdigit() and to_number(cell, ".", "") is None
        if cell[-1:].isdigit()
        else cell not in NULLS
    )


def _last_row_end(lines: bytes) -> int:
    """A line break inside quotes ends no row."""
    newline = b"\n" if b"\n" in lines else b"\r"
    end = last = lines.rfind(newline)
    quotes = lines.count(b'"', 0, end) if b'"' in lines else 0
    while quotes % 2 and end > 0:
        before = lines.rfind(newline, 0, end)
        quotes, end = quotes - lines.count(b'"', max(before, 0), end), before
    return (end if end > 0 else last) + 1


class Parquet(Source):
    def __init__(self, path: Path) -> None:
        with reading(path):
            schema = pq.read_schema(path)
        super().__init__(path, [field.name for field in schema if not pa.types.is_nested(field.type)])

    def pieces(self, roles: Mapping[str, Role]) -> Iterator[pa.Table]:
        kept = _kept(roles)
        with reading(self.path), pq.ParquetFile(self.path, buffer_size=2**16, pre_buffer=False) as file:
            rows = max(PIECE_VALUES // len(self.names), 1)
            for batch in file.iter_batches(rows, columns=[self.names[number] for number in kept]):
                yield pa.table(batch.columns, list(kept.values()))


class Sheet(Source):
    def __init__(self, path: Path, rows: tables.Rows) -> None:
        self._table = tables.frame_of(rows, path)
        super().__init__(path, list(self._table), rows[: tables.header_row(rows)])

    def pieces(self, roles: Mapping[str, Role]) -> Iterator[pa.Table]:
        yield pa.table({name: pa.array(self._table.iloc[:, number]) for number, name in _kept(roles).items()})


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

    def pieces(self, roles: Mapping[str, Role]) -> Iterator[pa.Table]:
        kept = _kept(roles)
        wanted = ", ".join(quoted(self.names[number]) for number in kept)
        with database(self.path) as connection:
            cursor = connection.execute(f"SELECT {wanted} FROM {quoted(self.table)}")
            while rows := cursor.fetchmany(max(PIECE_VALUES // 4 // len(kept), 1)):
                columns = zip(kept.values(), np.array(rows, object).T, strict=True)
                yield pa.table({name: _sql_column(values) for name, values in columns})


def _sql_column(values: np.ndarray) -> pa.Array:
    """SQLite lets a column mix numbers and text, such as `nan`."""
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        return pa.array(map(as_text, values), pa.string())


def sources_in(path: Path) -> list[Source]:
    kind = tables.kind(path)
    if kind in tables.PARQUET:
        return [Parquet(path)]
    if kind in tables.WORKBOOK:
        return [Sheet(path, rows) for rows in tables.sheets(path).values()]
    if kind in tables.SQLITE:
        with database(path) as connection:
            names = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        return [SqlTable(path, name) for (name,) in names if not name.startswith("sqlite_")]
    return [Text(path)]
