"""The closing table: each score beside what can be had without looking at a cell."""

from typing import Any

from rich.table import Table

from moa_lightning.errors import listing


def score_table(metrics: dict[str, Any]) -> Table:
    side = "test" if "test" in metrics else "validation"
    holdout = metrics["holdout"]
    held = f" {holdout if isinstance(holdout, str) else '+'.join(holdout)}" if holdout else ""
    marks = [
        text
        for key, text in [("simulated", "SIMULATED"), ("shuffled_labels", "SHUFFLED LABELS")]
        if metrics[key]
    ]
    title = ", ".join([f"{metrics['model']}, {metrics['experiment']}{held}: {side} scores", *marks])
    others = {"before": metrics.get("before"), "chance": metrics["chance"]} | metrics["baselines"]
    others = {name.replace("_", "\n"): scores for name, scores in others.items() if scores}
    table = Table("level", "n", "accuracy\n(95% CI)", "balanced", *others, title=title, box=None)
    for level, score in metrics[side].items():
        low, high = score["ci95"]
        table.add_row(
            level,
            f"{score['n']:,}",
            f"{score['accuracy']:.3f} ({low:.2f}-{high:.2f})",
            *(f"{scores[level]['balanced_accuracy']:.3f}" for scores in [metrics[side], *others.values()]),
        )
    return table


def remarks(metrics: dict[str, Any]) -> list[str]:
    lines = []
    if metrics["baselines"]:
        lines.append(
            "Chance and the baselines are balanced accuracies. Metadata is a well's batch, plate and place."
        )
    if "validation" in metrics:
        lines.append(
            "Nothing was held out for a test: these scores come from validation wells of the same screen."
        )
    if metrics["untestable"]:
        lines.append(f"Not scored where training never saw the class: {listing(metrics['untestable'], 8)}.")
    if not metrics.get("test", True):
        lines.append("No held-out row has a class that training saw, so there is no score.")
    if metrics["simulated"]:
        lines.append("The data is SIMULATED, and proves nothing about biology.")
    return lines
