"""What is kept of one predicted plate, so that a job can go on, or be shared out among machines."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
from filelock import FileLock

from moa_lightning.errors import UserError
from moa_lightning.evaluation import calls
from moa_lightning.evaluation.profiles import well_profiles
from moa_lightning.evaluation.replicates import as_plain, embedding_table
from moa_lightning.evaluation.voting import group_means, level_codes, pool, pool_logits, shared_metadata
from moa_lightning.files import read_json, whole, write_json
from moa_lightning.models.interface import Model, Prediction
from moa_lightning.screen.design import IMAGE, WELL
from moa_lightning.screen.screen import Screen, group_codes

FORMAT_VERSION = 1  # part of the folder's name


@dataclass(frozen=True)
class PlateResult:
    """A table for each level, and for each well with cells the sums from which treatments are pooled."""

    folder: Path

    def is_whole(self) -> bool:
        try:
            sizes = read_json(self.folder / "sizes.json")
            return all((self.folder / name).stat().st_size == size for name, size in sizes.items())
        except (OSError, ValueError):
            return False

    def has(self, name: str) -> bool:
        return (self.folder / f"{name}.parquet").exists()

    def table(self, name: str) -> pd.DataFrame:
        try:
            return pd.read_parquet(self.folder / f"{name}.parquet")
        except pa.ArrowException as error:
            raise self._damaged() from error

    def arrays(self) -> dict[str, np.ndarray]:
        """`profiles`, `n_rows`, `logits` and `votes`, with a row for each of the `well` table."""
        try:
            with np.load(self.folder / "wells.npz") as saved:
                return dict(saved)
        except (ValueError, BadZipFile) as error:
            raise self._damaged() from error

    def write(
        self, view: Screen, found: Prediction, model: Model, temperatures: dict[str, float], embed: str
    ) -> None:
        tables, arrays = _results(view, found, model, temperatures, embed)
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder.with_name(f".lock-{self.folder.name}")):
            if self.is_whole():  # another job had the same plate
                return
            for left in self.folder.parent.glob(f".partial-*-{self.folder.name}"):
                shutil.rmtree(left)
            with whole(self.folder) as partial:
                partial.mkdir()
                for name, table in tables.items():
                    table.to_parquet(partial / f"{name}.parquet", index=False)
                np.savez(partial / "wells.npz", allow_pickle=False, **arrays)
                write_json(
                    {path.name: path.stat().st_size for path in partial.iterdir()}, partial / "sizes.json"
                )

    def _damaged(self) -> UserError:
        return UserError(f"{self.folder} is damaged. Delete that folder, and give the same command again.")


def _results(
    view: Screen, found: Prediction, model: Model, temperatures: dict[str, float], embed: str
) -> tuple[dict[str, pd.DataFrame], dict[str, np.ndarray]]:
    view = _own_columns(view)
    wells, profiles = well_profiles(view, found.embeddings)
    codes = group_codes(view.metadata, WELL)
    # A row with no values at all would pass for a control.
    blank = np.zeros(len(view), bool) if view.features is None else np.isnan(view.features.to_numpy()).all(1)
    blank_wells = np.bincount(codes, ~blank) == 0
    arrays = {"profiles": profiles, "n_rows": np.bincount(codes) * ~blank_wells}
    tables = {"well": wells.metadata}
    if model.classes:
        tables = pool(view, found.logits, model.classes, model.pooling, temperatures)
        del tables["treatment"]
        answers = ["predicted", *(f"p_{name}" for name in model.classes)]
        tables["well"] = wells.metadata.join(tables["well"][answers])
        if blank.any():
            tables[view.level].loc[blank, answers] = np.nan
            tables["well"].loc[blank_wells, answers] = np.nan
        arrays["logits"] = pool_logits(found.logits, codes, model.pooling)[0]
        chosen = found.logits.argmax(axis=1)[:, None] == np.arange(len(model.classes))
        arrays["votes"] = group_means(chosen, codes)
    if embed != "well":
        level, groups = next(
            (pair for pair in level_codes(view) if pair[0] == embed), next(level_codes(view))
        )
        rows = shared_metadata(view.metadata, groups, WELL if level == "well" else IMAGE)
        tables["embeddings"] = embedding_table(rows, group_means(found.embeddings, groups).astype(np.float32))
    tables = {name: as_plain(table) for name, table in tables.items()}

    _add_empty_fields(tables, view)
    extra = len(tables["well"]) - len(wells)
    arrays = {name: np.insert(rows, [len(rows)] * extra, 0, axis=0) for name, rows in arrays.items()}
    arrays["profiles"][arrays["n_rows"] == 0] = np.nan
    return tables, arrays


def _add_empty_fields(tables: dict[str, pd.DataFrame], view: Screen) -> None:
    """Rows for the images and wells that were taken but have no row, and each well's `n_fields`.

    That counts the fields in which cells were looked for, so no spoiled ones. In a table of wells it is 1.
    """
    keys = ["well"] if view.level == "well" else ["well", "site"]
    counted = _names(view.metadata, keys).unique()
    if view.fields is not None and len(absent := view.fields[~_names(view.fields, keys).isin(counted)]):
        spoiled = absent["left_out"].astype(bool) if "left_out" in absent else False
        empty = absent["n_cells"].eq(0).to_numpy(bool, na_value=False) & ~np.asarray(spoiled)
        counted = counted.append(_names(absent[empty], keys).unique())
        of_wells = absent[~absent["well"].isin(view.metadata["well"].unique())].drop_duplicates("well")
        for level, rows in {"image": absent, "well": of_wells}.items():
            if level in tables and len(rows):
                rows = as_plain(rows.filter(items=tables[level].columns)).assign(n_cells=0)
                tables[level] = pd.concat([tables[level], rows], ignore_index=True)
    n_fields = counted.get_level_values("well").value_counts()
    tables["well"]["n_fields"] = n_fields.reindex(tables["well"]["well"], fill_value=0).to_numpy(float)


def _own_columns(view: Screen) -> Screen:
    """The user's columns that bear the name of a result are kept as `input_NAME`."""
    design = view.design
    taken = {*calls.COLUMNS, "n_fields", "n_wells", "nearest"} - {design.label, design.perturbation}
    return replace(view, metadata=view.metadata.rename(columns={name: f"input_{name}" for name in taken}))


def _names(table: pd.DataFrame, keys: list[str]) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays([table[key].to_numpy(object) for key in keys], names=keys)
