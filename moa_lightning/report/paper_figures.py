"""Figures 2, 3 and 4 of Warchal et al. 2019, and the gain from transfer, from a sweep's own runs."""

import pandas as pd

from moa_lightning.report.canvas import panels
from moa_lightning.report.charts import Scale, bars, boxes
from moa_lightning.report.colours import BLUE, SKY
from moa_lightning.report.heatmaps import SHARE_OF_ROW, confusion, confusion_counts
from moa_lightning.report.page import Page
from moa_lightning.report.runs import Trial

MATRICES = {
    "within_cellline": ("figure_2", "As figure 2 of Warchal et al.: trained and tested on the same line."),
    "loco_cellline": (
        "figure_3",
        "As figure 3 of Warchal et al.: tested on the line named, which training never saw.",
    ),
    "transfer": ("transfer", "After tuning on a few wells of the line named."),
}
MOST_MODELS, MOST_LINES = 6, 12


def draw(page: Page, experiment: str, trials: list[Trial], scores: pd.DataFrame) -> None:
    own = scores[scores["experiment"] == experiment]
    if experiment == "transfer":
        _before_and_after(page, [trials[n] for n in own.index])
    if experiment == "cumulative":
        _added_lines(page, scores)
    if experiment not in MATRICES:
        return
    name, caption = MATRICES[experiment]
    for letter, (model, runs) in zip("abcdefghijkl"[:MOST_MODELS], own.groupby("model"), strict=False):
        classes = sorted({label for n in runs.index for label in trials[n].metrics["classes"]})
        matrices = [
            confusion(
                confusion_counts(pd.concat(trials[n].rows for n in its.index), classes),
                f"{line}: {its['accuracy'].mean():.1%} right",
                size=min(300, max(150, 18 * len(classes))),
            )
            for line, its in list(runs.groupby("holdout"))[:MOST_LINES]
        ]
        (canvas := panels(matrices, width=1040)).colour_bar(SHARE_OF_ROW)
        canvas.title(str(model), most=100)
        page.figure(
            f"{name}{letter}" if name != "transfer" else f"{name}_{letter}",
            canvas,
            f"{caption} Test wells, summed over seeds.",
        )


def _before_and_after(page: Page, trials: list[Trial]) -> None:
    rows = [
        {
            "name": f"{trial.model}, {trial.holdout if len(trial.metrics['folds']) == 1 else 'all lines'}",
            "series": series,
            "value": trial.metrics[side][trial.level]["balanced_accuracy"],
        }
        for trial in {trial.folder: trial for trial in trials}.values()
        for series, side in [("before tuning", "before"), ("after", "test")]
        if trial.level in trial.metrics.get(side, {})
    ]
    means = pd.DataFrame(rows).groupby(["name", "series"], sort=False, as_index=False).mean()
    canvas = bars(means, "balanced accuracy", {"before tuning": SKY, "after": BLUE}, high=1)
    page.figure("transfer", canvas, "The same test wells before and after tuning, as the mean over seeds.")


def _added_lines(page: Page, scores: pd.DataFrame) -> None:
    """A within_cellline run has the same test wells, so it stands in where no run has 0 added lines."""
    keys, runs = ["model", "holdout"], scores[scores["experiment"] == "cumulative"]
    alone = scores[scores["experiment"] == "within_cellline"].merge(runs[keys].drop_duplicates())
    runs = pd.concat([runs, alone]).drop_duplicates([*keys, "added_lines", "seed"]).reset_index(drop=True)
    x = Scale([-0.5, runs["n_added"].max() + 0.5], 300, "added cell lines", pad=0)
    x.marked({n: str(n) for n in range(runs["n_added"].max() + 1)})
    y = Scale(runs["accuracy"], 200, "accuracy", pad=0.08)
    plots = [
        boxes(own["accuracy"], own["n_added"], x, y, f"{model} on {line}")
        for (model, line), own in list(runs.groupby(keys))[: MOST_MODELS * MOST_LINES]
    ]
    page.figure(
        "figure_4",
        panels(plots, width=1100),
        "As figure 4 of Warchal et al. A dot is one choice of added lines and seed; boxes are quartiles.",
    )
