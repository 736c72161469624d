"""What a run's scores come to, in plain words."""

from typing import Any

from moa_lightning.errors import listing
from moa_lightning.report.page import Page, counted

RIVAL = 2 / 3  # of the model's lead over chance
BASELINES = {"metadata": "metadata only", "cell_count": "cell count only"}
CLUES = {
    "metadata": "A well's batch, plate and position alone score",
    "cell_count": "Cell count alone scores",
}

# What was tested, and how the split was made.
EXPERIMENTS = {
    "within_cellline": (
        "within {}",
        "The model was trained and tested on the same cell line and the same compounds, so the score does "
        "not tell how it would do on new ones.",
    ),
    "loco_cellline": (
        "on the unseen cell line {}",
        "The model was trained on the other cell lines, with the same compounds.",
    ),
    "loco_compound": ("on the unseen compound {}", "The model was trained on the other compounds."),
    "locaclo": (
        "on the unseen line and compound {}",
        "The model was trained on wells with neither the tested line nor the tested compound.",
    ),
    "transfer": (
        "transferred to {}",
        "The model was trained on the other cell lines, then tuned on a few wells of the tested one.",
    ),
    "cumulative": (
        "on {}, with added lines",
        "The model was trained on part of the tested cell line and on all of the added ones.",
    ),
    "nsc": (
        "by the nearest other compound",
        "Each treatment got the class of the most similar treatment of another compound.",
    ),
    "nscb": (
        "by the nearest other compound and batch",
        "Each treatment got the class of the most similar treatment of another compound in another batch.",
    ),
    "final": (
        "trained on everything",
        "Nothing was held out for a test. The scores come from validation wells of the same screen, "
        "so expect less on new data.",
    ),
}
SAW = {
    "nothing": "It was given nothing of the held-out data.",
    "controls": "Of the held-out data it was given only the negative controls, as a reference.",
    "unlabelled": "It was given the held-out data without labels.",
    "labels": "It was given some labelled wells of the held-out line, but none of those tested.",
}


def side_of(metrics: dict[str, Any]) -> str:
    return "test" if "test" in metrics else "validation"


def main_level(scores: dict[str, Any]) -> str | None:
    return "well" if "well" in scores else next(iter(scores), None)


def opening(metrics: dict[str, Any]) -> Page:
    what, how = EXPERIMENTS[metrics["experiment"]]
    holdout, folds = metrics["holdout"], list(metrics["folds"])
    held = " + ".join(holdout) if isinstance(holdout, list) else folds[0]
    if len(folds) > 1:
        what = f"in {len(folds)} folds of {metrics['experiment']}"
    subtitle = f"moa-train · {metrics['experiment']} · {metrics['data']} · seed {metrics['seed']}"
    page = Page(f"{metrics['model']} {what.format(held)}", subtitle, metrics["simulated"])
    _scores(page, metrics)
    page.findings.append(how if metrics["experiment"] == "final" else f"{how} {SAW[metrics['saw_of_test']]}")
    if metrics["untestable"]:
        page.findings.append(
            f"Not scored where the model could not know the class: {listing(metrics['untestable'], 8)}."
        )
    if metrics["shuffled_labels"]:
        page.warnings.insert(0, "The labels were shuffled among the wells, so the score should be at chance.")
    if metrics["group_by"] == "image" and metrics["experiment"] in (
        "within_cellline",
        "cumulative",
        "transfer",
        "final",
    ):
        page.warnings.append(
            "The split is by image, so one well can be on both sides of it. That flatters the score: "
            "split.group_by=well keeps wells whole."
        )
    return page


def _scores(page: Page, metrics: dict[str, Any]) -> None:
    side = side_of(metrics)
    if (level := main_level(metrics[side])) is None:
        page.findings.append(f"There is no score: no {side} row has a class that training saw.")
        return
    score, chance = metrics[side][level], 1 / len(metrics["classes"])
    balanced, (low, high) = score["balanced_accuracy"], score["balanced_ci95"]
    page.findings.append(
        f"Of {counted(score['n'], f'{side} {level}')}, {score['accuracy']:.0%} were put in the right one of "
        f"{len(metrics['classes'])} classes. Balanced accuracy is {balanced:.2f} (95% interval {low:.2f} to "
        f"{high:.2f}), where chance is {chance:.3g}."
    )
    page.numbers[f"balanced accuracy, {level}s"] = f"{balanced:.2f}"
    if before := metrics.get("before", {}).get(level):
        page.numbers["before tuning"] = f"{before['balanced_accuracy']:.2f}"
    page.numbers["chance"] = f"{chance:.3g}"
    if low <= chance and not metrics["shuffled_labels"]:
        page.warnings.append("The score is not clearly above chance.")
    for name, levels in metrics["baselines"].items():
        if level in levels:
            page.numbers[BASELINES[name]] = f"{levels[level]['balanced_accuracy']:.2f}"
    page.warnings += [
        f"{CLUES[name]} {value:.2f}, against the model's {balanced:.2f}. This test cannot show that the "
        "model has learnt the cells' appearance."
        for name, value in rivals(metrics).items()
    ]
    page.numbers[f"{side} {level}s"] = f"{score['n']:,}"


def rivals(metrics: dict[str, Any]) -> dict[str, float]:
    """The baselines that are clearly above chance, and near the model or beyond it."""
    level, chance, found = main_level(metrics.get("test", {})), 1 / len(metrics["classes"]), {}
    for name, levels in metrics["baselines"].items():
        if baseline := levels.get(level):
            value, lead = baseline["balanced_accuracy"], metrics["test"][level]["balanced_accuracy"] - chance
            if baseline["balanced_ci95"][0] > chance and value - chance >= RIVAL * lead:
                found[name] = value
    return found
