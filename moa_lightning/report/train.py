"""The report of moa-train."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from moa_lightning.errors import listing
from moa_lightning.evaluation.metrics import scorable
from moa_lightning.report import train_evidence
from moa_lightning.report.charts import bars
from moa_lightning.report.colours import BLUE, GREY, ORANGE, PINK, SKY, Ramp
from moa_lightning.report.confounding import confounding, confounding_warnings
from moa_lightning.report.heatmaps import SHARE_OF_ROW, confusion, confusion_counts, heatmap
from moa_lightning.report.outputs import Outputs, read_record, shown
from moa_lightning.report.page import Page
from moa_lightning.report.train_findings import BASELINES, main_level, opening, side_of
from moa_lightning.screen.design import WELL

FILES = {"cell": "cell.parquet", "image": "image.csv", "well": "well.csv", "treatment": "treatment.csv"}
COLOURS = {
    "model": BLUE,
    "before tuning": SKY,
    "metadata only": ORANGE,
    "cell count only": PINK,
    "chance": GREY,
}
MOST_COMPOUNDS, MOST_DOSES, MOST_FOLDS = 90, 10, 40  # in a figure


def train_page(folder: Path) -> Page:
    metrics = read_record(folder / "metrics.json")
    outputs = Outputs(folder, metrics["perturbation"])
    tables = {level: scored_rows(outputs, level) for level in metrics.get("test", {})}
    page = opening(metrics)
    _scores(page, metrics)
    _mistakes(page, tables, metrics["classes"])
    _compounds(page, tables, outputs, metrics["classes"])
    train_evidence.curves(page, outputs)
    train_evidence.embeddings(page, outputs, len(metrics["folds"]))
    train_evidence.cells_and_importance(page, outputs, metrics["channels"])
    _split(page, outputs, metrics, tables.get("well"))
    return page


def scored_rows(outputs: Outputs, level: str) -> pd.DataFrame:
    """A run's scored predictions, without their probabilities."""
    columns = [
        "fold",
        "batch",
        *WELL,
        outputs.perturbation,
        "concentration",
        "label",
        "predicted",
        "untestable",
    ]
    table = outputs.table(f"predictions/{FILES[level]}", columns)
    table = table[scorable(table)]
    return table.assign(right=(table["label"] == table["predicted"]).fillna(False).astype(bool))


def _bar(name: str, series: str, score: dict[str, Any]) -> dict[str, Any]:
    low, high = score.get("balanced_ci95", (np.nan, np.nan))
    return {"name": name, "series": series, "value": score["balanced_accuracy"], "low": low, "high": high}


def _scores(page: Page, metrics: dict[str, Any]) -> None:
    scores = metrics[side_of(metrics)]
    if (main := main_level(scores)) is None:
        return
    page.section("Scores" if "test" in metrics else "Validation scores")
    series = {"model": scores, "before tuning": metrics.get("before", {})}
    series |= {BASELINES[name]: levels for name, levels in metrics["baselines"].items()}
    series["chance"] = {level: {"balanced_accuracy": 1 / len(metrics["classes"])} for level in scores}
    rows = [_bar(level, name, own[level]) for level in scores for name, own in series.items() if level in own]
    page.figure(
        "scores",
        bars(pd.DataFrame(rows), "balanced accuracy", COLOURS, high=1),
        "Balanced accuracy is the mean over classes of the share that is right. Lines are 95% intervals."
        + (" The baselines never see a cell's appearance." if metrics["baselines"] else ""),
    )
    folds = [
        _bar(name, "", fold["test"][main]) for name, fold in metrics["folds"].items() if main in fold["test"]
    ]
    if len(folds) > 1:
        worst = pd.DataFrame(folds).nsmallest(MOST_FOLDS, "value")[::-1]
        which = "Each fold" if len(worst) == len(folds) else f"The {MOST_FOLDS} worst of {len(folds)} folds"
        page.figure(
            "folds",
            bars(worst, f"balanced accuracy, {main}s", high=1),
            f"{which}, over the classes it tests.",
        )


def _mistakes(page: Page, tables: dict[str, pd.DataFrame], classes: list[str]) -> None:
    if (main := main_level(tables)) is None:
        return
    counts = {level: confusion_counts(tables[level], classes) for level in [main, next(iter(tables))]}
    for level in counts:
        canvas = confusion(counts[level], f"{level.capitalize()}s")
        canvas.colour_bar(SHARE_OF_ROW)
        page.figure(f"confusion_{level}", canvas, f"How the test {level}s of each class were called.")
        if level == main:  # which stands beside the scores
            page.section("Classes")
    table = counts[main][counts[main].sum(axis=1) > 0]
    wrong = table.mask(table.index.to_numpy()[:, None] == table.columns.to_numpy(), 0)
    total, missed = table.sum(axis=1), wrong.sum(axis=1)
    by_class = {f"{main}s": total, "share_right": 1 - missed / total}
    by_class |= {
        "most_often_mistaken_for": wrong.idxmax(axis=1).where(missed > 0),
        "times": wrong.max(axis=1),
    }
    page.table(
        pd.DataFrame(by_class).sort_values("share_right", kind="stable").rename_axis("class").reset_index(),
        "The hardest classes first.",
    )


def _compounds(page: Page, tables: dict[str, pd.DataFrame], outputs: Outputs, classes: list[str]) -> None:
    if not tables:
        return
    name, (level, finest) = outputs.perturbation, next(iter(tables.items()))
    page.section(f"By {name} and dose")
    shares = finest.groupby(["label", name, "concentration"], dropna=False)["right"].mean().reset_index()
    if 0 < shares[name].nunique() <= MOST_COMPOUNDS:
        dose, axis = shares["concentration"], "concentration"
        if dose.nunique() > MOST_DOSES:
            dose, axis = dose.groupby(shares[name]).rank(method="dense"), "dose (1 = lowest)"
        grid = (
            shares.groupby([dose.fillna(-1), name])["right"].mean().unstack()[shares[name].dropna().unique()]
        )
        grid = grid[::-1].rename(lambda value: "not given" if value == -1 else f"{value:g}")
        texts = grid.map(lambda share: "" if pd.isna(share) else f"{100 * share:.0f}").to_numpy()
        ramp = Ramp("% right", 0, 100)
        canvas = heatmap(100 * grid.rename_axis(index=axis, columns=None), ramp, texts, (900, 400))
        canvas.colour_bar(ramp)
        page.figure(
            "compounds", canvas, f"The share of {level}s that are right, in order of class. Grey: not tested."
        )
    table = outputs.table("predictions/treatment.csv")
    if len(table):
        table["probability"] = table.filter([f"p_{label}" for label in classes]).max(axis=1)
        table["right"] = (table["label"] == table["predicted"]).where(scorable(table))
        columns = [
            "cell_line",
            name,
            "concentration",
            "label",
            "predicted",
            "right",
            "probability",
            "neighbour",
        ]
        table = table.sort_values(["label", name, "cell_line", "concentration"])
        page.table(
            shown(table, [*columns, "n_cells"]), "Each tested treatment, from predictions/treatment.csv."
        )


def _split(page: Page, outputs: Outputs, metrics: dict[str, Any], tested: pd.DataFrame | None) -> None:
    page.section(
        "Split and layout",
        f"Where a cell line is divided, each {metrics['group_by']} stays on one side. "
        "Validation wells come from the training side. Reference wells are negative controls.",
    )
    split = outputs.table("split.csv", ["fold", *WELL, "part"]).drop_duplicates()
    by = "fold" if len(metrics["folds"]) > 1 else "cell_line"
    parts = split.groupby([by, "part"]).size().unstack(fill_value=0)
    page.table(
        parts.filter(["train", "val", "tune", "test", "reference"]).reset_index(), "Wells in each part."
    )

    wells = outputs.table("map.parquet", [*WELL, "batch", "label", "control"])
    wells = pd.concat([wells, tested]).drop_duplicates(WELL)
    wells = wells[wells["label"].notna() & ~wells["control"].eq(True).fillna(False)]
    if len(wells):
        links = confounding(wells)
        page.warnings += confounding_warnings(links)
        page.table(
            links,
            f"How closely class follows place, from 0 to 1, in {len(wells):,} wells: those tested and a "
            "sample of the others.",
        )
        plates = wells["plate"].where(wells.groupby("plate")["cell_line"].transform("nunique") == 1)
        plates = plates.fillna(wells["cell_line"] + " · " + wells["plate"])
        layout = wells.groupby(["label", plates.rename("plate")]).size().unstack(fill_value=0)
        if layout.shape[1] > 1:
            ramp = Ramp("share of the plate", 0, float((layout / layout.sum()).max(axis=None)))
            canvas = heatmap((layout / layout.sum()).rename_axis(None), ramp, size=(760, 300))
            canvas.colour_bar(ramp)
            page.figure(
                "layout", canvas, "The classes of those wells, by plate. Even rows are a good design."
            )
    page.table(
        outputs.table("inactive.csv"), "Doses that look like the controls, and were left out of training."
    )
    if names := metrics["one_compound_classes"]:
        page.text(f"Classes with one {outputs.perturbation} each: {listing(names, 12)}.")
    if names := metrics["several_classes"]:
        page.text(f"With several classes, and so treated as unlabelled: {listing(names, 12)}.")
