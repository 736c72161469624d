"""Finding table files, and the table inside each: its separator, its header, its rows as text."""

import csv
import glob
import io
import os
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import charset_normalizer
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from moa_lightning.errors import UserError
from moa_lightning.files import FORMULA
from moa_lightning.screen.columns import KNOWN, simple
from moa_lightning.screen.values import as_text, respell

Rows = list[list[str]]

TEXT = (".csv", ".tsv", ".txt", ".tab")
WORKBOOK = (".xlsx", ".xlsm", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
SQLITE = (".sqlite", ".sqlite3", ".db")
KINDS = TEXT + WORKBOOK + PARQUET + SQLITE
COMPRESSED = (".gz", ".bz2", ".zst")

MAX_BYTES = 2**29  # of a table that is read whole
HEAD_ROWS = 60  # the header is among these


def kind(path: Path) -> str:
    """The suffix that tells the format: `.csv` for `plate.CSV.gz`."""
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSED else path).suffix.lower()


def stem(path: Path) -> str:
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSED else path).stem


def matches(key: str, path: str | Path) -> list[Path]:
    """The file or folder of that very name, brackets and all; failing that, what it matches as a glob."""
    path = Path(path).expanduser()
    if os.path.exists(path):  # noqa: PTH110 - a long glob is no error here
        return [path]
    for pattern in str(path), str(path).replace("[", "[[]"):
        if found := glob.glob(pattern, recursive=True):  # noqa: PTH207 - the pattern may be absolute
            return sorted(map(Path, found))
    raise UserError(f"{key}={path} does not exist, and matches no file.")


def table_files(path: Path) -> list[Path]:
    """The file itself, or the tables anywhere in a folder. Hidden files and Excel's locks are no tables."""
    if not path.is_dir():
        return [path]
    found = (file for file in sorted(path.rglob("*")) if kind(file) in KINDS)
    return [
        file
        for file in found
        if file.is_file() and not any(part.startswith((".", "~$")) for part in file.relative_to(path).parts)
    ]


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file in whatever a damaged one raises."""
    try:
        yield
    except UserError:
        raise
    except FileNotFoundError:
        raise UserError(f"{path} does not exist.") from None
    except (OSError, UnicodeError, csv.Error, pa.ArrowException, CalamineError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} cannot be read as a table ({error}). Export or copy it again.") from error


def encoding_of(content: bytes, path: Path) -> str:
    fits = charset_normalizer.from_bytes(
        content, steps=1, chunk_size=32, threshold=10, cp_isolation=["utf_8", "utf_16", "cp1252"]
    )
    if not fits:
        raise UserError(f"{path} is not a text table. Save it as CSV (UTF-8), xlsx or Parquet.")
    return max((fit.encoding for fit in fits), key=lambda name: name.startswith("utf"))


def split_rows(text: str, separator: str) -> Iterator[list[str]]:
    lines = io.StringIO(text.removeprefix("\ufeff"), newline="")
    return csv.reader(lines, delimiter=separator, skipinitialspace=separator != "\t")


def separator_of(text: str) -> str:
    """The one that cuts most lines into the same number of cells."""

    def agreeing(separator: str) -> int:
        widths = Counter(len(row) for row in islice(split_rows(text, separator), HEAD_ROWS) if len(row) > 1)
        return widths[max(widths, key=lambda width: width * widths[width])] if widths else 0

    present = [separator for separator in "\t;,|" if separator in text] or [","]
    return present[0] if len(present) == 1 else max(present, key=agreeing)


def header_row(rows: Rows) -> int:
    """Titles and notes above the header fill fewer cells than it does."""
    head = [[] if row and row[0].startswith(("# ", "sep=")) else row for row in rows[:HEAD_ROWS]]
    filled = [len(row) - row.count("") for row in head]
    most = max(filled, default=0)
    wanted = KNOWN["well"] if most > 2 else [name for names in KNOWN.values() for name in names]
    titled = [bool(row) and row[0].endswith(":") for row in head]
    full = [
        number
        for number, row in enumerate(head)
        if filled[number] >= min(most, 2) and filled[number] + (row[:1] == [""]) > 0.75 * most
    ]
    first = next((number for number in full if not titled[number]), 0)
    for number, row in enumerate(head[: first + 6]):
        named = not titled[number] and any(simple(cell) in wanted for cell in row[:30] if cell[:1].isalpha())
        # Below a full row, only `well` proves a header: `compound` may be a value.
        if named and filled[number] >= min(most, 2) and (number <= first or _starts_table(head, number)):
            return number
    return first


def _starts_table(rows: Rows, number: int) -> bool:
    above = rows[number - 1]
    return len(above) - above.count("") < 2 or any(simple(cell) in KNOWN["well"] for cell in rows[number])


def column_names(header: list[str], width: int) -> list[str]:
    """Unique names for `width` columns; those without one are `unnamed 3`."""
    seen: Counter[str] = Counter()
    names = []
    for number, cell in enumerate(header + [""] * (width - len(header)), start=1):
        name = unguarded(as_text(cell)) or f"unnamed {number}"
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names


def unguarded(text: str) -> str:
    """Without the apostrophe that `write_table` puts before what looks like a formula."""
    return text[1:] if text.startswith("'") and FORMULA.match(text, 1) else text


def sheets(path: Path) -> dict[str, Rows]:
    """The cells of each visible sheet that has any, as text. A text file is one sheet with no name."""
    with reading(path):
        if kind(path) in WORKBOOK:
            with CalamineWorkbook.from_path(path) as book:
                shown = [
                    sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible
                ]
                found = {name: _sheet_rows(book, name, merges=kind(path) != ".ods") for name in shown}
        else:
            content = pa.input_stream(path).read(MAX_BYTES + 1)
            if len(content) > MAX_BYTES:
                raise UserError(f"{path} is over {MAX_BYTES >> 20} MB, the limit for all but feature tables.")
            text = content.decode(encoding_of(content, path))
            rows = split_rows(text, separator_of(text))
            found = {"": [[unguarded(as_text(cell)) for cell in row] for row in rows]}
    if not (found := {name: rows for name, rows in found.items() if any(map(any, rows))}):
        raise UserError(f"{path} is empty.")
    return found


def _sheet_rows(book: CalamineWorkbook, name: str, merges: bool) -> Rows:
    sheet = book.get_sheet_by_name(name, load_merged_cells=merges)
    rows = [[as_text(cell) for cell in row] for row in sheet.to_python(skip_empty_area=False)]
    for (top, left), (bottom, right) in (merges and sheet.merged_cell_ranges) or []:
        if top < len(rows) and left < len(rows[top]) and (bottom > top or sum(map(bool, rows[top])) > 1):
            for row in rows[top : bottom + 1]:  # a merged cell holds for all it covers, unless it is a title
                row[left : right + 1] = [rows[top][left]] * len(row[left : right + 1])
    return rows


def check_width(row: list[str], width: int, where: str | Path) -> None:
    if any(row[width:]):
        raise UserError(
            f"{where} has a row with more cells than its header: {', '.join(row)[:120]}. "
            "Put quotes around values that hold the separator."
        )


def frame_of(rows: Rows, where: str | Path) -> pd.DataFrame:
    """The table below the header. Blank cells are missing; blank rows and repeated headers are left out."""
    start = header_row(rows)
    header = rows[start]
    body = [row for row in rows[start + 1 :] if any(row) and row != header]
    if body and all(len(row) == len(header) + 1 and row[-1] for row in body):
        header = ["", *header]  # R gives its row names no header
    for row in body:
        check_width(row, len(header), where)
    cells = [[cell or None for cell in (row + [""] * len(header))[: len(header)]] for row in body]
    table = pd.DataFrame(cells, columns=column_names(header, len(header)), dtype="string")
    return table.loc[:, table.notna().any().to_numpy() | [bool(name) for name in header]]


def read_table(path: str | Path) -> pd.DataFrame:
    """A small table: CSV or TSV, Parquet, or a workbook's longest sheet. Only Parquet has numbers."""
    path = Path(path).expanduser()
    if kind(path) in PARQUET:
        with reading(path):
            table = pq.ParquetFile(path).read().to_pandas(ignore_metadata=True)
        text = table.select_dtypes(exclude=["number", "bool"])
        return table.assign(**{name: respell(column, str.strip) for name, column in text.items()})
    return frame_of(max(sheets(path).values(), key=len), path)


def all_files(key: str, paths: Iterable[str | Path]) -> list[Path]:
    """The table files that these files, folders and globs stand for, each once."""
    files = []
    for path in paths:
        found = [file for match in matches(key, path) for file in table_files(match)]
        files += [file for file in found if kind(file) in KINDS] or found  # a glob may match images too
    return list({file.resolve(): file for file in files}.values())
