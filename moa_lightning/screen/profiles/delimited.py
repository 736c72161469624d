"""A feature table in a text file, read a few megabytes at a time."""

import codecs
import re
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from moa_lightning.errors import UserError
from moa_lightning.screen import tables
from moa_lightning.screen.profiles.blocks import Piece
from moa_lightning.screen.profiles.sources import Source, kept_columns
from moa_lightning.screen.roles import Role
from moa_lightning.screen.tables import reading
from moa_lightning.screen.values import decimal_mark, to_number

PIECE_BYTES = 2**21
NULLS = ["", "NA", "na", "N/A", "n/a", "#N/A", "NULL", "null", "None"]  # others cost a second try


class Text(Source):
    compiled = False  # whether there is enough text in all to repay loading the compiled reader

    def __init__(self, path: Path) -> None:
        with reading(path):
            head = _head(path)
            self._encoding = tables.encoding_of(head, path)
            text = head.decode(self._encoding)
            self._separator = tables.separator_of(text)
            rows = list(islice(tables.split_rows(text, self._separator), tables.HEAD_ROWS))
        if not any(map(any, rows)):
            raise UserError(f"{path} is empty.")
        start = tables.header_row(rows)
        start += start + 1 < len(rows) and "Image" in rows[start] and "ImageNumber" in rows[start + 1]
        header, sample = rows[start], [row for row in rows[start + 1 :] if any(row)]
        self._n_above, self._header = start + 1, hash(tuple(header))
        self._longest_name = max(header, key=len).encode()
        if start and "Image" in rows[start - 1] and len(rows[start - 1]) == len(header):
            # CellProfiler can put all objects in one file, with their names in a row of their own.
            header = list(map(_of_object, rows[start - 1], header))
        width = max(len(header), min(map(len, sample), default=0))
        if width == len(header) + 1 and all(row[-1] for row in sample):
            header = ["", *header]  # R gives its row names no header
        super().__init__(path, tables.column_names(header, width), rows[:start])
        cells = [cell for row in sample[:20] for cell in row[:200]]
        self.decimal = decimal_mark(cells) if "," in "".join(cells) else None
        firsts = zip(self.names, *(row + [""] * width for row in sample[:3]), strict=False)
        self.worded = {
            name for name, *cells in firsts if any(cells) and all(map(_is_word, filter(None, cells)))
        }

    def pieces(self, roles: Mapping[str, Role]) -> Iterator[Piece]:
        kept = kept_columns(roles)
        numeric = {
            n: name
            for n, name in kept.items()
            if roles[name] is Role.OPEN and self.names[n] not in self.worded
        }
        n_threads = min(pa.cpu_count(), 16) if self.path.stat().st_size > PIECE_BYTES else 1
        with reading(self.path):
            if n_threads == 1:
                yield from (self._parse(lines, kept, numeric) for lines in self._lines())
                return
            with ThreadPoolExecutor(n_threads) as pool:
                ahead: deque[Future[Piece]] = deque()
                for lines in self._lines():
                    ahead.append(pool.submit(self._parse, lines, kept, numeric))
                    if len(ahead) > 4 * n_threads:
                        yield ahead.popleft().result()
                yield from (future.result() for future in ahead)

    def _lines(self) -> Iterator[bytes]:
        """Whole rows below the header, as UTF-8."""
        with pa.input_stream(self.path) as file:
            plain = self._encoding == "utf_8"
            stream = file if plain else pa.transcoding_input_stream(file, self._encoding, "utf_8")
            size = max(PIECE_BYTES, 500 * len(self.names))
            small = plain and file.seekable() and file.size() < size
            lines = stream.read(file.size() if small else size)
            lines, rest = lines[_length_of(lines, self._n_above) :], b""
            while more := b"" if small else stream.read(size):
                end = _last_row_end(lines, rest.count(b'"'))
                if end:
                    yield b"".join([rest, memoryview(lines)[:end]])
                lines, rest = more, lines[end:] if end else rest + lines
            if (rest := rest + lines).strip():
                yield rest

    def _parse(self, lines: bytes, kept: dict[int, str], numeric: dict[int, str]) -> Piece:
        """By the fastest reader that can."""
        text = {n: name for n, name in kept.items() if n not in numeric}
        if self.compiled:
            from moa_lightning.screen.profiles.scan import SKIP, scan

            slots = np.full(len(self.names), SKIP, np.int32)
            slots[list(numeric)], slots[list(text)] = np.arange(len(numeric)), SKIP - 1 - np.arange(len(text))
            if found := scan(lines, self._separator, self.decimal or ".", slots):
                return Piece(pa.table(found[1], list(text.values())), tuple(numeric.values()), found[0].T)
        for floats in [numeric] if self._longest_name in lines else [numeric, {}]:
            types = {str(n): pa.float32() if n in floats else pa.string() for n in kept}
            try:
                return Piece(self._by_arrow(lines, types).rename_columns(list(kept.values())))
            except pa.ArrowInvalid:
                pass
        return Piece(self._row_by_row(lines, kept))

    def _by_arrow(self, lines: bytes, types: dict[str, pa.DataType]) -> pa.Table:
        numbers = list(map(str, range(len(self.names))))
        return pyarrow.csv.read_csv(
            pa.BufferReader(lines),
            pyarrow.csv.ReadOptions(column_names=numbers, block_size=len(lines) + 1, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=self._separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=NULLS,
                decimal_point=self.decimal or ".",
            ),
        )

    def _row_by_row(self, lines: bytes, kept: dict[int, str]) -> pa.Table:
        """For files that were joined or edited: repeated headers, notes, rows without their last blanks."""
        width = len(self.names)
        rows = list(tables.split_rows(lines.decode(tables.encoding_of(lines, self.path)), self._separator))
        if 1 < len(rows[-1]) < width and not lines.endswith((b"\n", b"\r")):
            raise UserError(f"{self.path} ends in the middle of a row. Export or copy it again.")
        rows = [row for row in rows if sum(map(bool, row)) > 1 and hash(tuple(row)) != self._header]
        for row in rows:
            tables.check_width(row, width, self.path)
        rows = [row + [""] * (width - len(row)) for row in rows]
        return pa.table({name: pa.array([row[n] for row in rows], pa.string()) for n, name in kept.items()})


def _head(path: Path) -> bytes:
    """Enough whole lines to find the header in."""
    with pa.input_stream(path) as file:
        head = file.read(2**13)
        while len(head) < 2**23 and max(map(head.count, b"\r\n")) < (30 if len(head) < 2**17 else 3):
            if not (more := file.read(len(head))):
                return head
            head += more
        if not file.read(1):
            return head
    end = max(head.rfind(b"\n"), head.rfind(b"\r")) + 1 or len(head)
    return head[: end + end % 2 if head.startswith(codecs.BOM_UTF16_LE) else end]


def _of_object(owner: str, name: str) -> str:
    if owner == "Image" and name.startswith(("Image", "Metadata")):
        return name
    return name if name == "ObjectNumber" else f"{owner}_{name}"


def _is_word(cell: str) -> bool:
    if cell[-1:].isdigit():
        return not cell[0].isdigit() and cell[0] != "-" and to_number(cell, ".", "") is None
    return cell not in NULLS and cell.lower().lstrip("-") not in ("nan", "inf")


def _length_of(lines: bytes, n_rows: int) -> int:
    """The bytes that the first rows take. The header's names may have line breaks in them."""
    end, quotes = 0, 0
    for line in re.finditer(rb"[^\r\n]*(?:\r\n?|\n|$)", lines):
        end, quotes = line.end(), quotes + line[0].count(b'"') * (n_rows == 1)
        n_rows -= quotes % 2 == 0
        if not n_rows:
            break
    return end


def _last_row_end(lines: bytes, quotes_before: int) -> int:
    """A line break inside quotes ends no row."""
    newline = b"\n" if b"\n" in lines else b"\r"
    end = last = lines.rfind(newline)
    quotes = quotes_before + (lines.count(b'"', 0, end) if b'"' in lines else 0)
    while quotes % 2 and end > 0:
        before = lines.rfind(newline, 0, end)
        quotes, end = quotes - lines.count(b'"', max(before, 0), end), before
    return (end if end > 0 else last) + 1
