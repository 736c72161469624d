"""Writing files so that a killed job leaves each one whole or absent."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from platformdirs import user_cache_path

if TYPE_CHECKING:
    import pandas as pd

PACKAGE = Path(__file__).resolve().parent
CONF = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parent / "conf"  # wheel, or checkout

# What a spreadsheet would run as a formula. A bare sign or a signed number is harmless.
FORMULA = re.compile(r"[=@\t\r]|[+-](?![\d.]*(?:[eE][+-]?\d+)?$)")


@contextmanager
def whole(path: Path) -> Iterator[Path]:
    """Yield a path to write a file or folder at; it takes the place of `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        yield partial
        if path.is_dir():
            shutil.rmtree(path)
        partial.replace(path)
    finally:
        if partial.is_dir():
            shutil.rmtree(partial)
        partial.unlink(missing_ok=True)


def write_json(content: Any, path: Path) -> None:
    with whole(path) as partial:
        partial.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_table(table: "pd.DataFrame", path: Path) -> None:
    """Parquet or CSV, by suffix. In a CSV, text that looks like a formula gets a leading apostrophe."""
    with whole(path) as partial:
        if path.suffix == ".parquet":
            table.to_parquet(partial, index=False)
            return
        text = table.select_dtypes(exclude=["number", "bool"]).astype("string")
        safe = table.assign(**{name: _as_text(column) for name, column in text.items()})
        safe.to_csv(partial, index=False, header=list(_as_text(table.columns.astype("string"))))


def _as_text(values: Any) -> Any:
    return values.map(lambda text: f"'{text}" if FORMULA.match(text) else text, na_action="ignore")


def digest(content: Any) -> str:
    """A short name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()[:16]


def cache_folder() -> Path:
    """Where derived data lives. All of it can be deleted."""
    return Path(os.environ.get("MOA_CACHE") or user_cache_path("moa_lightning")).expanduser()
