"""From the plates' results to the tables of a whole screen."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import softmax

from moa_lightning.evaluation.atlas import Atlas
from moa_lightning.evaluation.calls import TOO_FEW, CallRules, judge, with_classes
from moa_lightning.evaluation.compounds import compound_calls
from moa_lightning.evaluation.plate_results import PlateResult
from moa_lightning.evaluation.profiles import treatment_codes, treatment_table
from moa_lightning.evaluation.replicates import embedding_table, replicate_precision
from moa_lightning.evaluation.voting import group_means
from moa_lightning.files import whole, write_table
from moa_lightning.models.interface import Model
from moa_lightning.screen.design import WELL, Design
from moa_lightning.screen.screen import Screen

NEIGHBOURS = 3


class Gathering:
    """Wells and treatments are held in memory. Cells pass through, a plate at a time."""

    def __init__(self, results: list[PlateResult], design: Design, model: Model, out: Path) -> None:
        self._results, self._model, self._out = results, model, out
        self._columns = [f"p_{name}" for name in model.classes]
        table = pd.concat([result.table("well") for result in results], ignore_index=True)
        answers = ["predicted", *self._columns] if model.classes else []
        self._answers = table[answers]
        self.wells = Screen(table.drop(columns=answers).astype({"n_cells": float}), "well", design)
        pieces = [result.arrays() for result in results]
        self._arrays = {
            name: np.concatenate([piece.pop(name) for piece in pieces]) for name in list(pieces[0])
        }
        self.tables: dict[str, pd.DataFrame] = {}

    def embeddings(self) -> None:
        seen = self._arrays["n_rows"] > 0
        wells, profiles = self.wells.take(seen), self._arrays["profiles"][seen]
        if self._results[0].has("embeddings"):
            tables: Iterable[pd.DataFrame] = (result.table("embeddings") for result in self._results)
        else:
            tables = [
                embedding_table(wells.metadata.drop(columns="n_fields").dropna(axis=1, how="all"), profiles)
            ]
        _write_pieces(tables, self._out / "embeddings.parquet")
        self._write("replicates", replicate_precision(wells, profiles))

    def calls(self, atlas: Atlas, rules: CallRules, temperatures: dict[str, float]) -> None:
        design, classes = self.wells.design, self._model.classes
        of_wells, of_treatments, profiles = judge(self.wells, self._arrays["profiles"], atlas, rules)
        metadata = self.wells.metadata
        wells = metadata.drop(columns=["n_cells", "n_fields"]).assign(label=self.wells.labels)
        wells = pd.concat(
            [wells, self._answers, metadata["n_cells"].round().astype("Int64"), of_wells], axis=1
        )
        self._write("predictions/well", with_classes(wells, classes, atlas.control_classes))

        codes = treatment_codes(self.wells)
        treatments = treatment_table(self.wells, codes).drop(columns="n_fields", errors="ignore")
        answers = self._treatment_answers(codes, temperatures.get("treatment", 1.0))
        treatments = pd.concat([treatments, answers, of_treatments], axis=1)
        # Wells of which nothing is known are not one treatment.
        named = treatments[[design.perturbation, "label"]].notna().any(axis=1).to_numpy()
        treatments = with_classes(treatments[named].reset_index(drop=True), classes, atlas.control_classes)
        neighbours = _neighbours(treatments[design.treatment], profiles[named], atlas)
        treatments["nearest"] = neighbours.loc[neighbours["rank"] == 1, "reference"]
        self._write("predictions/treatment", treatments)
        self._write("neighbours", neighbours.reset_index(drop=True))
        self._write("compounds", compound_calls(treatments, design, classes))

        def within_wells(level: str) -> Iterator[pd.DataFrame]:
            """One cell says too little to be told from a control, so it shares its well's verdict."""
            verdicts = wells[[*WELL, "call", "q"]].groupby(["cell_line", "plate"], sort=False)
            for result, (_, verdict) in zip(self._results, verdicts, strict=True):
                table = result.table(level).merge(verdict, how="left", on=WELL)
                table["call"] = table["call"].mask(table["call"].isna() & table["predicted"].isna(), TOO_FEW)
                yield with_classes(table, classes, atlas.control_classes)

        if self._results[0].has("image"):
            self._write("predictions/image", pd.concat(within_wells("image"), ignore_index=True))
        if self._results[0].has("cell"):
            _write_pieces(within_wells("cell"), self._out / "predictions" / "cell.parquet")

    def _treatment_answers(self, codes: np.ndarray, temperature: float) -> pd.DataFrame:
        """What `voting.pool` would make of all the rows, from their wells' means."""
        n_rows, logits = self._arrays["n_rows"][:, None], self._arrays["logits"]
        total = group_means(n_rows, codes)

        def mean(values: np.ndarray) -> np.ndarray:
            return group_means(values * n_rows, codes) / np.maximum(total, 1e-12)

        if self._model.pooling == "mean":
            pooled = ranking = mean(logits)
        else:
            pooled, votes = np.log(mean(np.exp(logits)).clip(1e-12)), mean(self._arrays["votes"])
            ranking = np.where(votes > votes.max(axis=1, keepdims=True) - 1e-9, pooled, -np.inf)
        table = pd.DataFrame(softmax(pooled / temperature, axis=1), columns=self._columns)
        predicted = np.array(self._model.classes, dtype=object)[ranking.argmax(axis=1)]
        table.insert(0, "predicted", pd.Series(predicted, dtype="string"))
        return table.where(pd.Series(total[:, 0] > 0))

    def _write(self, name: str, table: pd.DataFrame) -> None:
        write_table(table, self._out / f"{name}.csv")
        self.tables[name.removeprefix("predictions/")] = table


def _neighbours(treatments: pd.DataFrame, profiles: np.ndarray, atlas: Atlas) -> pd.DataFrame:
    """NEIGHBOURS rows for each treatment with cells, under its index."""
    seen = np.flatnonzero(~np.isnan(profiles[:, 0]))
    positions, similarity = atlas.nearest(profiles[seen], NEIGHBOURS)
    nearest = atlas.treatments.iloc[positions.ravel()]
    return treatments.iloc[seen.repeat(positions.shape[1])].assign(
        rank=np.tile(np.arange(1, positions.shape[1] + 1), len(seen)),
        reference=nearest["perturbation"].array,
        reference_concentration=nearest["concentration"].array,
        reference_cell_line=nearest["cell_line"].array,
        reference_label=nearest["label"].array,
        similarity=similarity.ravel(),
    )


def _write_pieces(tables: Iterable[pd.DataFrame], path: Path) -> None:
    """One Parquet file, with the first table's columns."""
    pieces = iter(tables)
    first = pa.Table.from_pandas(next(pieces), preserve_index=False)
    with whole(path) as partial, pq.ParquetWriter(partial, first.schema) as writer:
        writer.write_table(first)
        for table in pieces:
            table = table.reindex(columns=first.column_names)
            writer.write_table(pa.Table.from_pandas(table, first.schema, preserve_index=False))
