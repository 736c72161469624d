"""The parts of a training report that look inside the model."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from sklearn.manifold import TSNE
from threadpoolctl import threadpool_limits

from moa_lightning.report.canvas import panels
from moa_lightning.report.charts import Axes, Scale, importance_bars, scatter
from moa_lightning.report.colours import BLUE, GREY, ORANGE, VIRIDIS, Mark, Ramp
from moa_lightning.report.outputs import Outputs
from moa_lightning.report.page import Page
from moa_lightning.report.pictures import TILE, Stains, resized, strip

FEWEST_WELLS = 8  # that make a map
SIDES = {"train": Mark(BLUE), "val": Mark(ORANGE)}


def curves(page: Page, outputs: Outputs) -> None:
    table = outputs.table("curves.csv")
    if table.empty or table["epoch"].max() < 2:  # an estimator has no epochs
        return
    plots = []
    for stage, rows in table.groupby("stage"):
        for measure in ("loss", "accuracy"):
            sides = rows.filter([f"{side}_{measure}" for side in SIDES])
            y = Scale([0, 1] if measure == "accuracy" else np.append(sides, 0), 170, measure)
            title = f"{measure.capitalize()} in {'tuning' if stage == 'tune' else 'training'}"
            plots.append(axes := Axes(Scale(rows["epoch"], 330, "epoch").whole_numbers(), y, title))
            for name, values in sides.items():
                for _, own in values.groupby(rows["fold"]):
                    axes.curve(rows["epoch"][own.index], own, SIDES[name.partition("_")[0]])
    canvas = panels(plots)
    canvas.legend({"training": SIDES["train"], "validation": SIDES["val"]})
    page.section("Training")
    page.figure(
        "curves", canvas, "A line for each fold. Training cells are augmented; validation cells are not."
    )


def embeddings(page: Page, outputs: Outputs, folds: int) -> None:
    wells = outputs.table("map.parquet")
    components = wells.filter(regex=r"^pc_\d+$")
    if components.shape[1] < 2 or len(components.drop_duplicates()) < FEWEST_WELLS:
        return
    page.section(
        "Map of the wells",
        f"{len(wells):,} wells from every part of the split. Those that look alike to "
        + ("the first fold's model" if folds > 1 else "the model")
        + " lie together; long distances mean little. They should gather by class, not by line or plate.",
    )
    embedding = TSNE(perplexity=min(15, len(wells) / 4), max_iter=350, angle=0.9, random_state=0)
    with threadpool_limits(1):  # on so few points, threads cost more than they save
        places = embedding.fit_transform(components.to_numpy())
    x, y = (pd.Series(places[:, n], name=f"t-SNE {n + 1}") for n in (0, 1))
    tips = outputs.treatments(wells) + " · " + wells["plate"] + " " + wells["well"]
    classes = wells["label"].astype("string").fillna("no label").mask(wells["control"], "control")
    grey = {"control": Mark(GREY), "no label": Mark(GREY, square=True)}
    page.figure("map_class", scatter(x, y, classes, tips, "By class", grey), "")
    for column in ("cell_line", "batch", "plate", "part"):
        kinds, words = wells[column].replace("", "unused"), column.replace("_", " ")
        if kinds.nunique() > 1:
            page.figure(f"map_{column}", scatter(x, y, kinds, tips, f"By {words}"), "")


def read_examples(outputs: Outputs, channels: Sequence[str] | None) -> tuple[pd.DataFrame, Stains | None]:
    """The example cells, each with its `picture`, and with its `heat` where the model is a network."""
    table = outputs.table("examples.csv")
    if table.empty or not channels:
        return table, None
    with np.load(outputs.folder / "examples.npz") as arrays:
        crops, maps = list(arrays["crops"]), arrays.get("maps")
    stains = Stains(crops, channels)
    table["picture"] = [*map(stains.colour, crops)]
    if maps is not None:
        table["heat"] = [*map(_overlay, table["picture"], maps)]
    return table, stains


def _overlay(picture: np.ndarray, heat: np.ndarray) -> np.ndarray:
    width, height = TILE, max(1, round(TILE * picture.shape[0] / picture.shape[1]))
    heat = resized(heat.astype(np.float32), width, height)
    colours = Ramp("", 0, max(float(heat.max()), 1e-9), VIRIDIS)(heat)
    return (0.6 * colours + 0.4 * resized(picture, width, height).max(axis=-1, keepdims=True)).astype(
        np.uint8
    )


def cells_and_importance(page: Page, outputs: Outputs, channels: Sequence[str] | None) -> None:
    table, stains = read_examples(outputs, channels)
    if stains is not None:
        page.section("Example cells", "The test cells of each class on which the model was surest.")
        table["treatment"] = outputs.treatments(table)
        for right, cells in table.groupby("right", sort=False):
            pictures = [
                strip(
                    [[cell.picture]],
                    cell.label,
                    f"{'' if right else f'called {cell.predicted}; '}p {cell.p:.2f}; {cell.treatment}",
                    tile=122,
                )
                for cell in cells.itertuples()
            ]
            page.gallery(pictures, "Right." if right else "Wrong.", stains.legend)

    page.section("What the model looks at")
    importance = outputs.table("importance.csv", ["feature", "importance"])
    if len(importance):
        of_channels = set(importance["feature"]) <= set(channels or ())
        page.figure(
            "importance",
            importance_bars(importance),
            "How far the true class's probability falls when a channel is made blank."
            if of_channels
            else "How far the true class's log probability falls when a feature is shuffled. "
            "Features that repeat one another share their importance.",
        )
    if "heat" in table:
        cells = table[table["right"]].groupby("label").head(2)
        page.gallery(
            [strip([[cell.picture, cell.heat]], cell.label, tile=122) for cell in cells.itertuples()],
            "Class activation maps of cells that are right. Yellow places speak most for the class.",
        )
