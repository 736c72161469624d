"""What a run keeps so that its scores can be looked into: importances, example cells and a map."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA

from moa_lightning.evaluation.metrics import scorable
from moa_lightning.evaluation.voting import group_means
from moa_lightning.files import whole, write_table
from moa_lightning.models.interface import Model
from moa_lightning.screen.design import WELL
from moa_lightning.screen.screen import Screen, group_codes, sample_rows, with_line_controls

EXPLAINED = 192  # rows of a fold on which importance is measured
EXAMPLES = 24  # most confident cells that are right, and as many that are wrong
MAP_WELLS, MAP_CELLS, MAP_COMPONENTS = 600, 6, 20


@dataclass(frozen=True)
class Evidence:
    importance: pd.DataFrame | None = None
    examples: pd.DataFrame | None = None  # with an array in each `crop` and `map`
    wells: pd.DataFrame | None = None


def gather_evidence(
    model: Model, screen: Screen, part: np.ndarray, cells: pd.DataFrame | None, with_map: bool
) -> Evidence:
    """`cells` holds the predictions for the test rows, where those are cells."""
    used = with_line_controls(screen, part != "")
    screen, part = screen.take(used), part[used]
    known = screen.labels.isin(model.classes).to_numpy(bool)
    unseen = next((rows for name in ("test", "val") if (rows := known & (part == name)).any()), known)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(unseen))[:EXPLAINED]

    examples = None
    if cells is not None and screen.crops is not None:
        examples = _most_confident(cells.assign(row=np.flatnonzero(part == "test")), screen)
        rows = np.concatenate([examples["row"], np.setdiff1d(rows, examples["row"])])
    explanation = model.explain(screen, rows)
    if examples is not None and screen.crops is not None:
        examples["crop"] = list(screen.crops.read(examples.pop("row").to_numpy()))
        if explanation.maps is not None:
            examples["map"] = list(explanation.maps[: len(examples)])
    return Evidence(explanation.importance, examples, _well_map(model, screen, part) if with_map else None)


def write_evidence(evidence: list[Evidence], out: Path) -> None:
    if found := [fold.importance for fold in evidence if fold.importance is not None]:
        mean = pd.concat(found).groupby("feature", as_index=False)["importance"].sum()
        mean["importance"] /= len(found)
        write_table(mean.sort_values("importance", ascending=False), out / "importance.csv")
    if evidence[0].wells is not None:
        write_table(evidence[0].wells, out / "map.parquet")
    if found := [fold.examples for fold in evidence if fold.examples is not None and len(fold.examples)]:
        examples = _best_of_each_class(pd.concat(found, ignore_index=True))
        arrays = {f"{name}s": np.stack(examples.pop(name)) for name in ("crop", "map") if name in examples}
        write_table(examples, out / "examples.csv")
        with whole(out / "examples.npz") as partial:
            np.savez_compressed(partial, allow_pickle=False, **arrays)


def _most_confident(cells: pd.DataFrame, screen: Screen) -> pd.DataFrame:
    cells = cells[scorable(cells)]
    probabilities = cells[[f"p_{name}" for name in cells["predicted"].unique()]]
    columns = list(dict.fromkeys([*WELL, *screen.design.treatment, "label", "predicted", "row"]))
    table = cells[columns].assign(p=probabilities.max(axis=1), right=cells["label"] == cells["predicted"])
    return _best_of_each_class(table)


def _best_of_each_class(table: pd.DataFrame) -> pd.DataFrame:
    """Every class's surest cell comes before any class's second."""
    table = table.sort_values("p", ascending=False)
    order = np.argsort(table.groupby(["right", "label"]).cumcount().to_numpy(), kind="stable")
    best = table.iloc[order].groupby("right").head(EXAMPLES)
    return best.sort_values(["right", "label"], ascending=[False, True], ignore_index=True)


def _well_map(model: Model, screen: Screen, part: np.ndarray) -> pd.DataFrame:
    """Some wells of every part, with the leading components of their mean embeddings."""
    well = group_codes(screen.metadata, WELL)
    chosen = np.isin(well, np.random.default_rng(0).permutation(well.max() + 1)[:MAP_WELLS])
    rows = sample_rows(screen, chosen, MAP_CELLS)
    _, first, codes = np.unique(well[rows], return_index=True, return_inverse=True)
    profiles = group_means(model.predict(screen, rows).embeddings, codes)
    components = PCA(min(MAP_COMPONENTS, *profiles.shape), random_state=0).fit_transform(profiles)
    columns = list(dict.fromkeys([*WELL, "batch", *screen.design.treatment]))
    table = screen.metadata[columns].assign(label=screen.labels, control=screen.is_control, part=part)
    return table.iloc[rows[first]].reset_index(drop=True).join(pd.DataFrame(components).add_prefix("pc_"))
