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
from moa_lightning.evaluation.replicates import embedding_table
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
    # A row with no values at all would pass for a control.
    has_values = np.ones(len(view), bool)
    if view.features is not None:
        has_values = ~np.isnan(view.features.to_numpy()).all(axis=1)
    absent = _absent_images(view, has_values)
    view, logits, embeddings = view.take(has_values), found.logits[has_values], found.embeddings[has_values]
    n_fields = _field_counts(view, absent)
    if not len(view):
        raise UserError(
            f"Plate {absent['plate'].iloc[0]} has no feature values. Leave it out with data.exclude=."
        )

    wells, profiles = well_profiles(view, embeddings)
    codes = group_codes(view.metadata, WELL)
    arrays = {"profiles": profiles, "n_rows": np.bincount(codes)}
    tables = {"well": wells.metadata}
    if model.classes:
        tables = pool(view, logits, model.classes, model.pooling, temperatures)
        del tables["treatment"]
        answers = ["predicted", *(f"p_{name}" for name in model.classes)]
        tables["well"] = wells.metadata.join(tables["well"][answers])
        arrays["logits"] = pool_logits(logits, codes, model.pooling)[0]
        arrays["votes"] = group_means(logits.argmax(axis=1)[:, None] == np.arange(logits.shape[1]), codes)
    if embed != "well":
        level, codes = next((pair for pair in level_codes(view) if pair[0] == embed), next(level_codes(view)))
        rows = shared_metadata(view.metadata, codes, WELL if level == "well" else IMAGE)
        tables["embeddings"] = embedding_table(rows, group_means(embeddings, codes).astype(np.float32))

    for level, keys in {"image": IMAGE, "well": WELL}.items():
        if level in tables:
            table = tables[level]
            empty = absent[~_is_among(absent, table, keys)].drop_duplicates(keys)
            empty = empty[[name for name in table if name in empty]].assign(n_cells=0)
            tables[level] = pd.concat([as_plain(table), as_plain(empty)], ignore_index=True)
    tables["well"]["n_fields"] = tables["well"]["well"].map(n_fields).astype(float).fillna(0)
    extra = len(tables["well"]) - len(wells)
    arrays = {
        name: np.concatenate([rows, np.zeros_like(rows, shape=(extra, *rows.shape[1:]))])
        for name, rows in arrays.items()
    }
    arrays["profiles"][len(wells) :] = np.nan
    return {name: as_plain(table) for name, table in tables.items()}, arrays


def as_plain(table: pd.DataFrame) -> pd.DataFrame:
    """Categories as text, since each plate has its own."""
    return table.astype(dict.fromkeys(table.select_dtypes(exclude=["number", "bool"]), "string"))


def _own_columns(view: Screen) -> Screen:
    """The user's columns that bear the name of a result are kept as `input_NAME`."""
    design = view.design
    taken = {*calls.COLUMNS, "n_fields", "n_wells", "nearest"} - {design.label, design.perturbation}
    return replace(view, metadata=view.metadata.rename(columns={name: f"input_{name}" for name in taken}))


def _absent_images(view: Screen, has_values: np.ndarray) -> pd.DataFrame:
    """Those that were taken but give no row. `counted` ones were empty; the others are spoiled."""
    blank = view.metadata[~has_values]
    blank = blank.assign(counted=blank["n_cells"].eq(0).fillna(False) if "n_cells" in blank else False)
    if view.fields is None:
        return blank
    fields = view.fields[~_is_among(view.fields, view.metadata, WELL if view.level == "well" else IMAGE)]
    spoiled = fields["left_out"].astype(bool) if "left_out" in fields else False
    counted = fields["n_cells"].eq(0).fillna(False) & ~np.asarray(spoiled)
    return pd.concat([as_plain(blank), as_plain(fields.assign(counted=counted))], ignore_index=True)


def _field_counts(view: Screen, absent: pd.DataFrame) -> pd.Series:
    """By well: in how many fields its cells were counted. A table of wells is taken as one field each."""
    keys = WELL if view.level == "well" else IMAGE
    images = [view.metadata[keys].drop_duplicates(), absent.loc[absent["counted"].astype(bool), keys]]
    return pd.concat(map(as_plain, images)).drop_duplicates()["well"].value_counts()


def _is_among(table: pd.DataFrame, other: pd.DataFrame, keys: list[str]) -> np.ndarray:
    names = [
        pd.MultiIndex.from_frame(as_plain(each[keys])) for each in (table, other[keys].drop_duplicates())
    ]
    return names[0].isin(names[1])
