"""An experiment: split, fit, predict, score, write."""

import logging
import shutil
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np

from moa_lightning.errors import UserError
from moa_lightning.features.reference import report_borrowing
from moa_lightning.files import write_table
from moa_lightning.models.interface import Model, Tracker, Transfer
from moa_lightning.models.recipes import make_model
from moa_lightning.screen.design import WELL
from moa_lightning.screen.screen import Screen
from moa_lightning.training.fitting import earlier_model, fit_model, tune_model
from moa_lightning.training.job import Job
from moa_lightning.training.labels import (
    check_level,
    of_one_compound,
    shuffled,
    with_real_controls,
    without_several,
)
from moa_lightning.training.results import Result, write_results
from moa_lightning.training.splits import Holdout, Split, make_split, parts_of
from moa_lightning.training.testing import Outcome, evaluate_fold, neighbour_table, predict_test

log = logging.getLogger(__name__)


def train(
    screen: Screen,
    out: Path | str,
    experiment: str = "loco_cellline",
    holdout: Holdout = None,
    model: Model | str = "resnet18",
    *,
    seed: int = 0,
    split: Split | None = None,
    init_from: Path | str | None = None,
    shuffle_labels: bool = False,
    trainer: dict[str, Any] | None = None,
    transfer: Transfer | None = None,
    tracker: Tracker | None = None,
) -> Result | None:
    """Run an experiment into `out`, going on from what is there. A follower rank gets None."""
    model = make_model(model) if isinstance(model, str) else model
    split, out = split or Split(), Path(out).expanduser()
    if init_from is not None and experiment != "transfer":
        raise UserError("init_from= belongs to experiment=transfer.")
    if screen.simulated:
        log.info("SIMULATED data: these scores test the software, and prove nothing about biology.")
    model.use(trainer or {})
    screen, several = without_several(with_real_controls(screen))
    check_level(screen, model)
    facts = {
        "simulated": screen.simulated,
        "experiment": experiment,
        "holdout": holdout,
        "model": model.name,
        "seed": seed,
        "data": screen.name,
        "perturbation": screen.design.perturbation,
        "channels": screen.geometry and screen.geometry.channels,
        "group_by": split.group_by,
        "shuffled_labels": shuffle_labels,
        "several_classes": several,
        "one_compound_classes": of_one_compound(screen),
    }
    screen = shuffled(screen, seed) if shuffle_labels else screen
    table = make_split(screen, experiment, holdout, split, seed, only_tunes=init_from is not None)
    start = None if init_from is None else Path(init_from).expanduser()
    job = Job(
        experiment,
        out,
        seed,
        list(table["fold"].unique()),
        start,
        trainer or {},
        transfer or Transfer(),
        tracker,
    )
    job.claim(screen, model, table)
    if model.uses_controls and screen.design.control:
        in_use = screen.metadata["cell_line"].isin(table["cell_line"])
        wells = screen.take(np.flatnonzero(in_use & ~screen.metadata.duplicated(WELL)))
        report_borrowing(wells.metadata, wells.is_control)
    view = model.view(screen)
    if not job.follows:
        write_table(table, out / "split.csv")

    outcomes = []
    for number, (fold, images) in enumerate(table.groupby("fold", sort=False), 1):
        log.info(f"Fold {number} of {len(job.folds)}: {fold}")
        if outcome := _run_fold(deepcopy(model), view, parts_of(view, images), job, str(fold)):
            outcomes.append(outcome)
    if job.follows:
        return None
    result = write_results(outcomes, facts, table, out)
    shutil.rmtree(job.checkpoints, ignore_errors=True)
    return result


def _run_fold(model: Model, screen: Screen, part: np.ndarray, job: Job, fold: str) -> Outcome | None:
    folder, first, before = job.folder(fold), fold == job.folds[0], {}
    if job.experiment in ("nsc", "nscb"):
        neighbours = {} if job.follows else neighbour_table(model, screen, part, job.experiment == "nscb")
        part = np.where((part == "test") & screen.labels.notna(), "train", np.where(part == "test", "", part))
    if job.experiment == "transfer":
        if job.init_from is None:
            trained = fit_model(model, screen, part, job, fold, folder / "before" / "model")
        else:
            trained = earlier_model(job.init_from, screen, part, job, fold)
            if trained[0].name != model.name:
                raise UserError(
                    f"init_from={job.init_from} holds a {trained[0].name}. Add model={trained[0].name}."
                )
        before = {} if job.follows else predict_test(trained, screen, part)
        trained = tune_model(trained, screen, part, job, fold, folder / "model")
    else:
        trained = fit_model(model, screen, part, job, fold, folder / "model")
    if job.follows:
        return None
    outcome = evaluate_fold(trained, screen, part, fold, first)
    outcome.before = before
    if job.experiment in ("nsc", "nscb"):
        outcome.test = neighbours
    return outcome
