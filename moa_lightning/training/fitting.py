"""From one fold's training side to a saved, calibrated model. No test row gets here."""

import logging
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import log_softmax

from moa_lightning.errors import UserError, listing
from moa_lightning.evaluation.atlas import write_atlas
from moa_lightning.evaluation.calibration import fit_temperatures
from moa_lightning.evaluation.metrics import score_levels
from moa_lightning.evaluation.voting import pool
from moa_lightning.files import whole
from moa_lightning.models.interface import Fitting, Model
from moa_lightning.models.saving import load_model, save_model
from moa_lightning.screen.design import PLATE
from moa_lightning.screen.screen import Screen, group_codes
from moa_lightning.training.groups import bounded_sample
from moa_lightning.training.job import Job, folder_name
from moa_lightning.training.labels import inactive_rows

log = logging.getLogger(__name__)

ATLAS_CELLS = 32  # of each well

Trained = tuple[Model, dict[str, Any]]  # with the `about` of its model.json


def training_side(screen: Screen, part: np.ndarray, taught: list[str]) -> tuple[Screen, np.ndarray]:
    """The rows of these parts and their lines' controls, but for those of plates that are only tested."""
    teaches = np.isin(part, taught)
    line, plate = group_codes(screen.metadata, ["cell_line"]), group_codes(screen.metadata, PLATE)
    controls = (part == "reference") & np.isin(line, line[teaches])
    only_tested = np.isin(plate, plate[part == "test"]) & ~np.isin(plate, plate[teaches])
    has_others = np.isin(line, line[screen.is_control & (controls | teaches) & ~only_tested])
    kept = teaches | (controls & ~(only_tested & has_others))
    return screen.take(kept), part[kept]


def fit_model(model: Model, screen: Screen, part: np.ndarray, job: Job, fold: str, folder: Path) -> Trained:
    """Fit and save, or load what an interrupted run had finished."""
    if (folder / "model.json").exists():
        return _loaded(folder, job)
    screen, part = training_side(screen, part, ["train", "val"])
    fitting, start = job.fitting(fold, "fit"), time.perf_counter()
    inactive = inactive_rows(model, screen, part)
    doses = screen.metadata.loc[inactive, screen.design.treatment].drop_duplicates()
    if len(doses):
        log.info(f"Left out of training: {len(doses)} low doses that look like the controls (inactive.csv).")
    screen, part = screen.take(~inactive), part[~inactive]
    model.fit(screen, part, fitting)
    if job.follows:
        return model, {}
    about = {"fit_seconds": time.perf_counter() - start, "inactive": doses.to_dict("records")}
    about |= _validate(model, screen, part, fitting)
    if model.refit and (part == "val").any():
        model.fit(screen, np.where(part == "val", "train", part), fitting)
    return _save(model, screen, part, job, folder, about)


def tune_model(
    start: Trained, screen: Screen, part: np.ndarray, job: Job, fold: str, folder: Path
) -> Trained:
    if (folder / "model.json").exists():
        return _loaded(folder, job)
    model, before = start
    screen, part = training_side(screen, part, ["train", "val", "tune"])
    if not ((part == "tune") & screen.labels.isin(model.classes)).any():
        raise UserError(
            f"{fold} has no wells of the model's classes ({listing(model.classes)}) to go on with."
        )
    fitting, clock = job.fitting(fold, "tune"), time.perf_counter()
    model.tune(screen, np.where(part == "val", "train", part) if model.refit else part, fitting)
    if job.follows:
        return model, {}
    about = before | {"tune_seconds": time.perf_counter() - clock}
    return _save(model, screen, part, job, folder, about)


def earlier_model(run: Path, screen: Screen, part: np.ndarray, job: Job, fold: str) -> Trained:
    """The model of `init_from=` for this fold, which must not have learnt from the line that is tested."""
    own = run / "folds" / folder_name(fold)
    model, about = _loaded(own if own.is_dir() else run, job)
    seen = {name.casefold() for name in about["cell_lines"]}
    for line in screen.metadata["cell_line"][part == "test"].unique():
        if line.casefold() in seen:
            raise UserError(
                f"init_from={run} was trained on {line}, so it has seen the test wells. "
                f"Give a run of experiment=loco_cellline holdout={line}."
            )
    return model, about | {"inactive": []}


def _loaded(folder: Path, job: Job) -> Trained:
    model, about = load_model(folder)
    model.use(job.trainer)
    return model, about


def _validate(model: Model, screen: Screen, part: np.ndarray, fitting: Fitting) -> dict[str, Any]:
    rows = np.flatnonzero((part == "val") & screen.labels.isin(model.classes))
    if not len(rows):
        return {"temperatures": {}, "validation": {}}
    held, logits = screen.take(rows), model.predict(screen, rows).logits
    if model.refit and fitting.tracker is not None:  # it has no epochs: its curve is this one point
        truth = np.searchsorted(model.classes, held.labels.to_numpy(str))
        loss = -log_softmax(logits, axis=1)[np.arange(len(rows)), truth].mean()
        right = (logits.argmax(axis=1) == truth).mean()
        fitting.tracker.log({"val_loss": float(loss), "val_accuracy": float(right)}, 1)
    return {
        "temperatures": fit_temperatures(held, logits, model.classes, model.pooling),
        "validation": score_levels(pool(held, logits, model.classes, model.pooling)),
    }


def _save(
    model: Model, screen: Screen, part: np.ndarray, job: Job, folder: Path, about: dict[str, Any]
) -> Trained:
    lines = screen.metadata["cell_line"][part != "reference"].unique()
    about |= {
        "experiment": job.experiment,
        "cell_lines": sorted({*about.get("cell_lines", []), *lines}),
        "design": asdict(screen.design),
        "geometry": about.get("geometry") or (screen.geometry and asdict(screen.geometry)),
        "simulated": screen.simulated or about.get("simulated", False),
    }
    rows = bounded_sample(screen, np.ones(len(screen), bool), ATLAS_CELLS)
    with whole(folder) as partial:
        save_model(model, partial, about)
        write_atlas(partial, screen.take(rows), model.predict(screen, rows), part[rows], model.classes)
    return model, about
