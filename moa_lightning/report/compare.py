"""The report of moa-report: a sweep's models side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from moa_lightning.errors import listing
from moa_lightning.files import write_table
from moa_lightning.report import paper_figures
from moa_lightning.report.charts import bars
from moa_lightning.report.colours import Ramp
from moa_lightning.report.heatmaps import heatmap
from moa_lightning.report.page import Page, counted
from moa_lightning.report.paired import POOLED, difference_table, score_table
from moa_lightning.report.runs import Trial, find_trials
from moa_lightning.report.train_findings import rivals
from moa_lightning.training.splits import HOLDS_OUT

TITLES = {
    "within_cellline": "Within a cell line",
    "loco_cellline": "On an unseen cell line",
    "loco_compound": "On unseen compounds",
    "locaclo": "On an unseen line and compound",
    "transfer": "After transfer",
    "cumulative": "With added lines",
    "nsc": "By the nearest other compound",
    "nscb": "By the nearest other compound and batch",
}
BALANCED = Ramp("balanced accuracy")
MOST_BARS, MOST_SQUARES = 40, 28


@dataclass(frozen=True)
class Comparison:
    report: Path
    scores: pd.DataFrame
    differences: pd.DataFrame
    findings: list[str]
    warnings: list[str]


def compare_runs(runs: Path | str | Sequence[Path | str], out: Path | str) -> Comparison:
    """Compare the finished runs under one folder or several, into `out`."""
    paths = [Path(path).expanduser() for path in ([runs] if isinstance(runs, Path | str) else runs)]
    out, (trials, left_out) = Path(out).expanduser(), find_trials(paths)
    scores = score_table(trials)
    differences = difference_table(trials, scores)
    write_table(scores, out / "scores.csv")
    write_table(differences, out / "differences.csv")

    counts = {"runs": "run", "models": "model", "experiments": "experiment", "seeds": "seed"}
    title = f"{counted(scores['model'].nunique(), 'model')} in {counted(scores['run'].nunique(), 'run')}"
    page = Page(title, f"moa-report · {listing(paths, 3)}", bool(scores["simulated"].any()))
    page.numbers = {words: f"{scores[column].nunique():,}" for words, column in counts.items()}
    page.warnings = [*left_out, *_warnings(trials, scores)]
    # The experiment with the most runs gives the headline.
    for experiment in sorted(
        set(scores["experiment"]), key=lambda name: (-sum(scores["experiment"] == name), name)
    ):
        own, paired = (table[table["experiment"] == experiment] for table in (scores, differences))
        page.findings.append(_finding(experiment, own, paired))
    for experiment in (name for name in HOLDS_OUT if name in set(scores["experiment"])):
        own, paired = (table[table["experiment"] == experiment] for table in (scores, differences))
        page.section(TITLES[experiment])
        _models_by_holdout(page, experiment, own)
        _paired(page, experiment, paired)
        paper_figures.draw(page, experiment, trials, scores)
    page.section("Runs")
    runs_table = scores.assign(run=[trial.folder.name for trial in trials]).drop(
        columns=["simulated", "n_added"]
    )
    page.table(runs_table.replace("", None), "Each run's score on each held-out line, from scores.csv.")
    return Comparison(page.write(out), scores, differences, page.findings, page.warnings)


def _warnings(trials: list[Trial], scores: pd.DataFrame) -> list[str]:
    warnings = []
    if scores["simulated"].nunique() > 1:
        warnings.append("Runs on simulated and on real data are mixed here.")
    elif len(data := {trial.metrics["data"] for trial in trials}) > 1:
        warnings.append(
            f"The runs read different data: {listing(sorted(data), 4)}. Wells are paired by their names."
        )
    rivalled = {trial.folder for trial in trials if "metadata" in rivals(trial.metrics)}
    if rivalled:
        warnings.append(
            f"In {len(rivalled):,} of {counted(scores['run'].nunique(), 'run')}, a well's batch, plate "
            "and position alone rival the model. Those runs' own reports say more."
        )
    return warnings


def _finding(experiment: str, scores: pd.DataFrame, differences: pd.DataFrame) -> str:
    """Models are ranked by the tests that all of them took."""
    shared = scores.pivot_table("balanced_accuracy", "model", ["holdout", "added_lines"]).dropna(axis=1)
    opening = f"{TITLES[experiment]}, "
    if shared.empty:
        return opening + "no test was taken by every model, so they are not ranked."
    ranked, tests = shared.mean(axis=1).sort_values(ascending=False), shared.shape[1]
    where = f"the mean of {tests} tests" if tests > 1 else f"holdout={shared.columns[0][0]}"
    text = f"{opening}{ranked.index[0]} has a balanced accuracy of {ranked.iloc[0]:.2f} ({where})"
    if len(ranked) == 1:
        return text + "."
    first, second = ranked.index[:2]
    text += f", and {second} {'comes next with' if len(ranked) > 2 else 'has'} {ranked.iloc[1]:.2f}."
    if differences["added_lines"].nunique() > 1:
        return text
    pair = differences[
        differences["model"].isin([first, second]) & differences["against"].isin([first, second])
    ]
    if pair.empty:
        return text + " They could not be paired on shared wells."
    row = pair.iloc[0]  # all lines together, where there are several
    sign = 1 if row["model"] == first else -1
    low, high = sorted([sign * row["low"], sign * row["high"]])
    return (
        f"{text} On the {row['shared']:,} test {scores['level'].iloc[0]}s that they share, the difference is "
        f"{sign * row['difference']:+.2f} (95% interval {low:+.2f} to {high:+.2f})"
        + (", which may be chance." if low <= 0 <= high else ".")
    )


def _models_by_holdout(page: Page, experiment: str, scores: pd.DataFrame) -> None:
    if experiment == "cumulative":
        scores = scores.assign(
            model=(scores["model"] + " + " + scores["added_lines"]).str.removesuffix(" + ")
        )
    seeds = scores.groupby(["model", "holdout"])["balanced_accuracy"].agg(["mean", "std", "size"])
    means = seeds["mean"].unstack().rename_axis(index=None, columns="held out")
    measure = f"Balanced accuracy of {scores['level'].iloc[0]}s"
    if drawn := means.size > 1 and max(means.shape) <= MOST_SQUARES:
        texts = means.map(lambda score: "" if np.isnan(score) else f"{score:.2f}").to_numpy()
        (canvas := heatmap(means, BALANCED, texts, size=(900, 900), side=40)).colour_bar(BALANCED)
        page.figure(f"{experiment}_scores", canvas, f"{measure}, as the mean over seeds.")
    if seeds["size"].max() > 1 or not drawn:
        spread = seeds["std"].map(" ± {:.3f}".format) + seeds["size"].map(" ({})".format)
        texts = seeds["mean"].map("{:.3f}".format) + spread.where(seeds["size"] > 1, "")
        page.table(
            texts.unstack().reset_index(allow_duplicates=True),
            f"{measure}. With several seeds: mean ± standard deviation (seeds).",
        )


def _paired(page: Page, experiment: str, differences: pd.DataFrame) -> None:
    drawn = differences if len(differences) <= MOST_BARS else differences[differences["holdout"] == POOLED]
    if len(drawn) and experiment != "cumulative":
        pairs = drawn["model"] + " − " + drawn["against"]
        drawn = drawn.assign(series=pairs, name=drawn["holdout"], value=drawn["difference"])
        page.figure(
            f"{experiment}_differences",
            bars(drawn, pairs.iloc[0] if pairs.nunique() == 1 else "difference"),
            "Paired differences in balanced accuracy on shared test wells, with 95% intervals.",
        )
    page.table(
        differences.drop(columns="experiment").replace("", None),
        "Paired differences, from differences.csv. Seeds are averaged, and wells are resampled.",
    )
