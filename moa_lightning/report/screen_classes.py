"""The supervised half of a screen's report: the classifier, and what it ranks."""

from typing import Any

import pandas as pd

from moa_lightning.errors import listing
from moa_lightning.report.canvas import panels
from moa_lightning.report.charts import bars, importance_bars
from moa_lightning.report.colours import BLUE, GREY, Ramp
from moa_lightning.report.heatmaps import SHARE_OF_ROW, clustered, confusion
from moa_lightning.report.outputs import Outputs, shown
from moa_lightning.report.page import Page

LISTS = {"": "classifier", "_stage_a": "distance alone"}
MOST_CLASSES = 12  # whose hit lists are drawn


def classifier(page: Page, outputs: Outputs, facts: dict[str, Any] | None) -> None:
    if facts is None:
        return
    wells = listing([f"{name} ({n:,})" for name, n in facts["wells"].items()], 12)
    page.section(
        "Classifier",
        f"The classes, with their numbers of wells: {wells}."
        + (
            " They were proposed from this screen's own clusters, so the score shows that they can be "
            "told apart, and not that they are right."
            if facts["classes_from"] == "enrichment"
            else ""
        ),
    )
    for level, rows in outputs.table("confusion.csv", ["level", "class", "predicted", "n"]).groupby("level"):
        counts = rows.pivot_table("n", "class", "predicted", "sum")
        counts = counts.reindex(index=facts["classes"], columns=facts["classes"]).fillna(0).astype(int)
        (canvas := confusion(counts, f"Test {level}s")).colour_bar(SHARE_OF_ROW)
        score = facts["test"].get(level)
        caption = (
            "Accuracy {:.2f} (95% interval {:.2f} to {:.2f}).".format(score["accuracy"], *score["ci95"])
            if score
            else ""
        )
        page.figure(f"confusion_{level}", canvas, caption)
    if len(importance := outputs.table("importance.csv")):
        page.figure(
            "importance", importance_bars(importance), "The features that the classifier leans on most."
        )


def ranking(page: Page, outputs: Outputs, facts: dict[str, Any] | None) -> None:
    table = outputs.table("ranking.csv")
    if facts is None or table.empty:
        return
    name = outputs.perturbation
    page.section("Ranking", "Wells that trained the classifier are not ranked.")
    columns = [
        "class",
        name,
        "cell_line",
        "concentration",
        "hit",
        "score",
        "p",
        "q",
        "wells",
        "reagents_agreeing",
    ]
    listed = table[table["p"] < 0.05].sort_values("p", kind="stable")
    page.table(
        shown(listed.head(10_000), columns), "The hit lists: the best rows of ranking.csv, with p below 0.05."
    )

    probabilities = outputs.table("probabilities.csv")
    if len(probabilities):
        grid = probabilities.set_index(name)[[f"p_{label}" for label in facts["classes"]]].rename_axis(None)
        linkage = outputs.table("probability_linkage.csv").to_numpy(float)
        canvas = clustered(
            grid.set_axis(facts["classes"], axis=1), linkage, Ramp("probability"), probabilities["group"]
        )
        page.figure(
            "probabilities",
            canvas,
            f"The probability of each class, for {len(linkage) + 1:,} hits. Numbers are groups.",
        )
    _hit_lists(page, outputs.table("hit_lists.csv"))
    if len(probabilities):
        new = probabilities[probabilities["new_phenotype"]].sort_values("group", kind="stable")
        page.table(
            new[[name, "group", "best_class", "likeness"]],
            "Alike, but like no class: perhaps a new phenotype.",
        )


def _hit_lists(page: Page, lists: pd.DataFrame) -> None:
    if lists.empty:
        return
    drawn = []
    for label, rows in list(lists.dropna(subset="known").groupby("class", sort=False))[:MOST_CLASSES]:
        names = rows["cutoff"].map("p < {:g}".format)
        sides = [
            pd.DataFrame({"name": names, "series": series, "value": rows[f"known_share{suffix}"]})
            for suffix, series in LISTS.items()
        ]
        colours = dict(zip(LISTS.values(), (BLUE, GREY), strict=True))
        drawn.append(canvas := bars(pd.concat(sides), "share of the list that is known", colours))
        canvas.title(label)
    if drawn:
        page.figure(
            "hit_lists",
            panels(drawn, width=1100 if len(drawn) > 3 else 600),
            "The share of each list that the class's gene sets already hold, without the training genes.",
        )
    table = lists.filter(["class", "cutoff", "n", "known", "n_stage_a", "known_stage_a", "terms"])
    page.table(
        table.rename(columns=lambda column: column.replace("_stage_a", " by distance alone")),
        "The length of each list, from hit_lists.csv.",
    )
