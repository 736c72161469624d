"""The finished runs under a folder, each named by what sets it apart from the others."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from moa_lightning.errors import UserError, listing
from moa_lightning.report.outputs import Outputs, read_record
from moa_lightning.report.train import scored_rows
from moa_lightning.report.train_findings import main_level
from moa_lightning.screen.design import WELL
from moa_lightning.training.splits import HOLDS_OUT

# These say which test a run is, or how fast it goes. Any other setting that differs makes another model.
NOT_OF_MODEL = [
    "out",
    "seed",
    "experiment",
    "holdout",
    "init_from",
    "logger",
    "split.extra_lines",
    "split.from",
]
NOT_OF_MODEL += ["trainer.workers", "trainer.compile", "shuffle_labels"]


@dataclass(frozen=True)
class Trial:
    """One run's test of one held-out line, or its whole test where the experiment holds out no line."""

    folder: Path
    metrics: dict[str, Any]
    model: str
    holdout: str
    added: tuple[str, ...]  # cumulative: the further lines that it was trained on
    level: str
    rows: pd.DataFrame  # `key` names a well (or treatment) and its label; also label, predicted and right

    @property
    def experiment(self) -> str:
        return self.metrics["experiment"]


def find_trials(paths: Sequence[Path]) -> tuple[list[Trial], list[str]]:
    """Also returns a sentence for each kind of run that cannot be compared."""
    finished, started = _folders(paths, "metrics.json"), _folders(paths, "split.csv")
    runs = {folder: read_record(folder / "metrics.json") for folder in finished if folder in started}
    if not runs:
        raise UserError(
            f"runs={listing(paths)} holds no finished run of moa-train. Give the out= of a sweep."
        )
    left_out = {
        "Unfinished, and left out": [folder.name for folder in started if folder not in runs],
        "Without a test score, and left out": [
            folder.name for folder, own in runs.items() if not own.get("test")
        ],
    }
    runs = {folder: metrics for folder, metrics in runs.items() if metrics.get("test")}
    if not runs:
        raise UserError(f"No run in {listing(paths)} has a test score: experiment=final holds nothing out.")
    names = _model_names(runs)
    trials = [trial for folder, metrics in runs.items() for trial in _trials(folder, metrics, names[folder])]
    return trials, [f"{why}: {listing(folders, 6)}." for why, folders in left_out.items() if folders]


def _folders(paths: Sequence[Path], name: str) -> list[Path]:
    found = (file for path in paths for file in path.rglob(name) if not _is_hidden(file.relative_to(path)))
    return sorted({file.parent.resolve() for file in found})


def _is_hidden(path: Path) -> bool:
    return any(part.startswith(".") for part in path.parts)


def _settings(folder: Path, metrics: dict[str, Any]) -> dict[str, Any]:
    """A run made from Python has no config, and goes by what its metrics record."""
    config = yaml.safe_load(path.read_bytes()) if (path := folder / "config.yaml").exists() else {}
    flat = pd.json_normalize(config).to_dict("records")[0] if config else {}
    flat = {"data.path": metrics["data"], "split.group_by": metrics["group_by"]} | flat
    return {
        key: value
        for key, value in flat.items()
        if not any(f"{key}.".startswith(f"{free}.") for free in NOT_OF_MODEL)
    }


def _model_names(runs: dict[Path, dict[str, Any]]) -> dict[Path, str]:
    """`gbt`, or `gbt (model.level=cell)` where the runs of gbt differ in that."""
    settings = {folder: _settings(folder, metrics) for folder, metrics in runs.items()}
    values: dict[tuple[str, str], set[str]] = {}
    for folder, metrics in runs.items():
        for key, value in settings[folder].items():
            values.setdefault((metrics["model"], key), set()).add(str(value))
    names = {}
    for folder, metrics in runs.items():
        own = [
            f"{key}={value}"
            for key, value in settings[folder].items()
            if len(values[metrics["model"], key]) > 1
        ]
        own += ["shuffled labels"] if metrics["shuffled_labels"] else []
        names[folder] = metrics["model"] + (f" ({', '.join(own)})" if own else "")
    return names


def _trials(folder: Path, metrics: dict[str, Any], model: str) -> Iterator[Trial]:
    outputs, level = Outputs(folder, metrics["perturbation"]), main_level(metrics["test"])
    if level is None or not len(rows := scored_rows(outputs, level)):
        raise UserError(f"{folder} has lost its predictions. Give that run's command again.")
    keys = [*(WELL if level == "well" else ["cell_line", "concentration"]), outputs.perturbation, "label"]
    rows["key"] = pd.util.hash_pandas_object(
        rows[keys].astype("string").set_axis(range(len(keys)), axis=1), index=False
    )
    by_line, folds = HOLDS_OUT[metrics["experiment"]] == ["cell_line"], list(metrics["folds"])
    holdout = metrics["holdout"]
    whole = "all" if len(folds) > 1 else "+".join(holdout) if isinstance(holdout, list) else folds[0]
    split = (
        outputs.table("split.csv", ["fold", "cell_line", "part"])
        if metrics["experiment"] == "cumulative"
        else None
    )
    for name, own in rows.groupby("cell_line") if by_line else [(whole, rows)]:
        added: set[str] = set()
        if split is not None:
            added = set(
                split["cell_line"][split["fold"].isin(own["fold"].unique()) & split["part"].isin(["train"])]
            )
        table = own[["key", "label", "predicted", "right"]]
        yield Trial(folder, metrics, model, str(name), tuple(sorted(added - {name})), level, table)
