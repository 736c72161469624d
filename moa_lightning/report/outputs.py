"""Reading back the tables that a command has left."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from moa_lightning.errors import UserError
from moa_lightning.files import read_json
from moa_lightning.screen.tables import unguarded

NEWEST_FORMAT = 1  # of metrics.json and summary.json

# Plate 0012 and a compound named NA are names, whatever they look like.
NAMES = ["fold", "cell_line", "cell_line_a", "cell_line_b", "batch", "plate", "well", "site", "label"]
NAMES += ["predicted", "call", "class", "best_class", "feature", "term", "genes", "terms", "nearest"]
NAMES += ["neighbour", "reference", "reference_label", "reference_cell_line", "positive", "features"]


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError) as error:
        raise UserError(f"{path} is damaged. Give the command that wrote it again.") from error


def read_record(path: Path) -> dict[str, Any]:
    """A command's metrics.json or summary.json."""
    with _reading(path):
        if (record := read_json(path))["format_version"] <= NEWEST_FORMAT:
            return record
    raise UserError(f"{path} is from a newer moa_lightning. Upgrade to read it.")


@dataclass(frozen=True)
class Outputs:
    folder: Path
    perturbation: str  # the user's name for that column

    def table(self, name: str, columns: Collection[str] | None = None) -> pd.DataFrame:
        """Those of `columns` that the file has, or all. A file that is not there gives an empty table."""
        path = self.folder / name
        if not path.exists():
            return pd.DataFrame(columns=list(columns or []))
        with _reading(path):
            return self._read(path, columns)

    def _read(self, path: Path, columns: Collection[str] | None) -> pd.DataFrame:
        if path.suffix == ".parquet":
            wanted = [column for column in pq.read_schema(path).names if columns is None or column in columns]
            table = pd.read_parquet(path, columns=wanted)
            return table.astype(dict.fromkeys(table.select_dtypes("category"), "string"))
        table = pd.read_csv(
            path,
            usecols=columns and (lambda column: unguarded(column) in columns),
            dtype=dict.fromkeys([*NAMES, self.perturbation], "string"),
            keep_default_na=False,
            na_values=[""],
            low_memory=False,
        ).rename(columns=unguarded)
        for column, values in table.select_dtypes("string").items():
            if values.str.startswith("'").any():
                table[column] = values.map(unguarded, na_action="ignore").astype("string")
        return table.copy()  # in one block: adding a column to hundreds of loose ones is slow

    def treatments(self, table: pd.DataFrame) -> pd.Series:
        return treatment_names(table, self.perturbation)


def treatment_names(table: pd.DataFrame, perturbation: str) -> pd.Series:
    """`taxol 0.3`, for each row."""
    doses = pd.to_numeric(table["concentration"], errors="coerce").astype(float)
    texts = pd.Series([f" {dose:g}" if dose > 0 else "" for dose in doses], table.index, "string")
    return table[perturbation].astype("string").fillna("") + texts


def is_one_of(names: pd.Series, wanted: Collection[str]) -> np.ndarray:
    spelled = names.astype("string").str.casefold()
    return spelled.isin([name.strip().casefold() for name in wanted]).to_numpy(bool)


def shown(table: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    """Those of the columns that the table has. A cell line that is the same in every row is left out."""
    same = ["cell_line"] if "cell_line" in table and table["cell_line"].nunique() == 1 else []
    return table[[name for name in dict.fromkeys(columns) if name in table and name not in same]]
