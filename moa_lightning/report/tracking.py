"""A training job as a run of Weights & Biases. Only `logger=wandb` imports this module."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

from moa_lightning.errors import UserError, not_among
from moa_lightning.report.outputs import Outputs, read_record
from moa_lightning.report.train import scored_rows
from moa_lightning.report.train_evidence import read_examples

# Read when wandb is imported. The user asked to send a run, and not wandb's own diagnostics.
os.environ.setdefault("WANDB_ERROR_REPORTING", "false")

import wandb

MODES = ("online", "offline")
MOST_ROWS = 10_000  # that W&B shows of a table
MOST_CLASSES = 100  # of a confusion matrix, which is a table with a row for each pair


@dataclass(frozen=True)
class Epochs:
    run: wandb.Run

    def log(self, values: dict[str, float], step: int) -> None:
        """W&B drops a step that goes back, and epochs restart in each fold, so the epoch is a value."""
        self.run.log({**values, "epoch": step})


@contextmanager
def track_wandb(
    out: Path | str,
    config: dict[str, Any],
    project: str = "moa_lightning",
    entity: str | None = None,
    group: str | None = None,
    mode: str | None = None,
) -> Iterator[Epochs]:
    """Yields the `tracker=` for one call of `train` into `out`, then logs what that left there.

    The run ends as failed if the block raises. Without `mode`, wandb's own settings decide.
    """
    if mode is not None and mode not in MODES:
        raise not_among("logger.mode", mode, "a mode of W&B", MODES)
    out = Path(out).expanduser()
    out.mkdir(parents=True, exist_ok=True)
    settings = wandb.Settings(
        use_dot_wandb=True,  # hidden, so that `out` counts as empty after a mistyped command
        quiet=True,
        console="off",
        disable_git=True,
        save_code=False,
        x_disable_meta=True,
        x_disable_stats=True,
        x_disable_machine_info=True,
    )
    try:
        run = wandb.init(
            project=project,
            entity=entity,
            group=group,
            name=out.resolve().name,
            job_type=config.get("experiment"),
            config=config,  # here and not later: an offline run keeps what it starts with
            dir=out,
            mode=mode,  # type: ignore[arg-type]
            reinit="create_new",
            settings=settings,
        )
    except wandb.Error as error:
        raise UserError(
            f"W&B could not start a run: {error} Try `wandb login`, or logger.mode=offline."
        ) from error
    exit_code = 1
    try:
        yield Epochs(run)
        _log_results(run, out)
        exit_code = 0
    finally:
        run.finish(exit_code)


def _log_results(run: wandb.Run, out: Path) -> None:
    metrics = read_record(out / "metrics.json")
    outputs = Outputs(out, metrics["perturbation"])
    scores: dict[str, Any] = {
        side: metrics[side] for side in ("test", "validation", "before", "chance") if side in metrics
    }
    scores |= {f"baseline_{name}": levels for name, levels in metrics["baselines"].items()}
    logged: dict[str, Any] = {key: metrics[key] for key in ("simulated", "saw_of_test")}
    for side, levels in scores.items():
        for level, score in levels.items():
            for name, value in score.items():
                ends = (
                    {f"{name}_low": value[0], f"{name}_high": value[1]} if isinstance(value, list) else None
                )
                logged |= {f"{side}/{level}/{key}": part for key, part in (ends or {name: value}).items()}

    for level in {"well", "treatment"} & set(metrics.get("test", {})):
        logged[f"predictions/{level}"] = _table(outputs.table(f"predictions/{level}.csv"), metrics["classes"])
        rows = scored_rows(outputs, level).dropna(subset="predicted")
        classes = pd.Index(sorted({*rows["label"], *rows["predicted"]}))
        if len(classes) <= MOST_CLASSES:
            truth, called = (classes.get_indexer(rows[name]).tolist() for name in ("label", "predicted"))
            logged[f"confusion/{level}"] = wandb.plot.confusion_matrix(
                y_true=truth, preds=called, class_names=list(classes), title=f"Test {level}s"
            )
    cells, stains = read_examples(outputs, metrics["channels"])
    for right, own in cells.groupby("right") if stains else []:
        logged[f"examples/{'right' if right else 'wrong'}"] = [
            wandb.Image(
                Image.fromarray(cell.picture),
                caption=f"{cell.label}, called {cell.predicted} (p {cell.p:.2f})",
            )
            for cell in own.itertuples()
        ]
    run.log(logged)


def _table(table: pd.DataFrame, classes: list[str]) -> wandb.Table:
    """A column for each class would swamp it, so only the highest probability is kept."""
    table = table.head(MOST_ROWS)
    probabilities = table.filter([f"p_{name}" for name in classes])
    table = table.drop(columns=list(probabilities)).assign(probability=probabilities.max(axis=1))
    return wandb.Table(
        columns=list(table), data=table.astype(object).where(table.notna(), None).to_numpy().tolist()
    )
