"""The folds' outcomes, pooled, scored and written."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from moa_lightning.evaluation.metrics import scorable, score_levels
from moa_lightning.files import write_json, write_table
from moa_lightning.training.evidence import write_evidence
from moa_lightning.training.testing import Outcome, Tables

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Result:
    out: Path
    metrics: dict[str, Any]  # as in metrics.json
    predictions: Tables
    split: pd.DataFrame


def write_results(outcomes: list[Outcome], facts: dict[str, Any], split: pd.DataFrame, out: Path) -> Result:
    """metrics.json comes last: a run that has it is finished."""
    predictions = _pooled({outcome.fold: outcome.test for outcome in outcomes})
    metrics = {
        "format_version": FORMAT_VERSION,
        **facts,
        **_scores(outcomes, predictions, facts["experiment"]),
    }
    for level, table in predictions.items():
        write_table(table, out / "predictions" / ("cell.parquet" if level == "cell" else f"{level}.csv"))
    inactive = [{"fold": fold.fold, **dose} for fold in outcomes for dose in fold.about["inactive"]]
    if inactive:
        write_table(pd.DataFrame(inactive), out / "inactive.csv")
    write_evidence([outcome.evidence for outcome in outcomes], out)
    write_json(metrics, out / "metrics.json")
    return Result(out, metrics, predictions, split)


def _scores(outcomes: list[Outcome], predictions: Tables, experiment: str) -> dict[str, Any]:
    classes = sorted({name for outcome in outcomes for name in outcome.classes})
    scores: dict[str, Any] = {"saw_of_test": _saw_of_test(outcomes, experiment), "classes": classes}
    if experiment == "final":
        scores["validation"] = outcomes[0].about["validation"]
    else:
        scores["test"] = score_levels(predictions)
    if outcomes[0].before:
        scores["before"] = score_levels(_pooled({outcome.fold: outcome.before for outcome in outcomes}))
    scores["chance"] = {
        level: {
            "balanced_accuracy": 1 / len(classes),
            "accuracy": float(table["label"][scorable(table)].value_counts(normalize=True).max()),
        }
        for level, table in predictions.items()
        if scorable(table).any()
    }
    scores["baselines"] = {
        name: score_levels(_pooled({outcome.fold: outcome.baselines[name] for outcome in outcomes}))
        for name in outcomes[0].baselines
    }
    finest = next(iter(predictions.values()), None)
    scores["untestable"] = [] if finest is None else sorted(finest["label"][finest["untestable"]].unique())
    scores["folds"] = {
        outcome.fold: {
            "test": score_levels(outcome.test) if len(outcomes) > 1 else scores.get("test", {}),
            "validation": outcome.about["validation"],
            "fit_seconds": outcome.about["fit_seconds"],
        }
        for outcome in outcomes
    }
    return scores


def _saw_of_test(outcomes: list[Outcome], experiment: str) -> str:
    if experiment == "transfer":
        return "labels"
    if experiment in ("nsc", "nscb"):
        return "unlabelled"
    return "controls" if experiment != "final" and outcomes[0].uses_controls else "nothing"


def _pooled(folds: dict[str, Tables]) -> Tables:
    """A class that a fold's model lacks has probability 0 there."""
    pooled = {}
    for level in next(iter(folds.values())):
        tables = [tables[level].assign(fold=fold) for fold, tables in folds.items()]
        classes = {name for table in tables for name in table.loc[:, "predicted":] if name.startswith("p_")}
        table = pd.concat(tables, ignore_index=True).fillna(dict.fromkeys(classes, 0.0))
        pooled[level] = table[["fold", *table.columns.drop("fold")]]
    return pooled
