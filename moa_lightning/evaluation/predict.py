"""Applying a trained model to a new screen."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from moa_lightning.errors import UserError, listing, not_among
from moa_lightning.evaluation import plate_results
from moa_lightning.evaluation.atlas import Atlas
from moa_lightning.evaluation.calls import REASONS, CallRules
from moa_lightning.evaluation.examples import write_examples
from moa_lightning.evaluation.gather import Gathering
from moa_lightning.evaluation.plate_results import PlateResult
from moa_lightning.evaluation.plates import Plate, Plates
from moa_lightning.files import digest, write_json
from moa_lightning.models.interface import Model
from moa_lightning.models.saving import PRETRAINED, load_model, model_class, model_folder, saved_design
from moa_lightning.progress import progress
from moa_lightning.screen.aggregate import LEVELS
from moa_lightning.screen.opening import Paths, iter_plates
from moa_lightning.screen.screen import Screen
from moa_lightning.screen.stored import each_plate

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
PLATES = ".plates"


@dataclass(frozen=True)
class Predictions:
    """`tables` holds each CSV file by its stem: `compounds`, `treatment`, `well` and so on."""

    out: Path
    tables: dict[str, pd.DataFrame]
    summary: dict[str, Any]


def predict(
    run: Path | str,
    path: Screen | Paths,
    out: Path | str,
    *,
    rules: CallRules | None = None,
    plate: str | Sequence[str] = (),
    embeddings: str = "well",
    trainer: dict[str, Any] | None = None,
    **data: Any,
) -> Predictions:
    """Apply a run's model to an open screen, a store or a table, going on from what is in `out`.

    `data` holds `open_screen`'s `design` (by default the run's), `platemap`, `exclude` and `columns`.
    `trainer` names a network's hardware, as in training.
    """
    out = Path(out).expanduser()
    if (out / "split.csv").exists():
        raise UserError(f"{out} holds a training run, whose predictions would be lost. Give another folder.")
    job = PredictJob(run, path, out / PLATES, plate, embeddings, trainer or {}, data)
    job.predict_plates()
    return job.gather(out, rules or CallRules())


class PredictJob:
    """`predict` in two steps, so that many machines can share the first, through the folder `kept`."""

    def __init__(
        self,
        run: Path | str,
        path: Screen | Paths,
        kept: Path,
        plate: str | Sequence[str],
        embeddings: str,
        trainer: dict[str, Any],
        data: dict[str, Any],
    ) -> None:
        if embeddings not in LEVELS:
            raise not_among("embeddings", embeddings, "a level", LEVELS)
        self._run, self._kept, self._embeddings = str(run), kept, embeddings
        self._model, self._about, self._atlas, self._weights = _load(run)
        self._model.use(trainer)
        self._temperatures = self._about.get("temperatures", {})

        def read() -> Iterator[Screen]:
            if isinstance(path, Screen):
                return each_plate(path)
            level = getattr(self._model.recipe, "level", None)
            keys: dict[str, Any] = {"design": saved_design(run)} | data
            return iter_plates(path, **keys, level=level, strict=False)

        self._plates = Plates(read, self._model)
        self._wanted = _chosen(self._plates.plates, [plate] if isinstance(plate, str) else plate)

    def predict_plates(self) -> None:
        waiting = [plate for plate in self._wanted if not self._result(plate).is_whole()]
        if done := len(self._wanted) - len(waiting):
            log.info(f"{done} of {len(self._wanted)} plates were predicted before.")
        for plate, view, found in progress(self._plates.predict(waiting), "Plates", len(waiting)):
            self._result(plate).write(view, found, self._model, self._temperatures, self._embeddings)

    def gather(self, out: Path, rules: CallRules) -> Predictions:
        sample = self._wanted[0].controls
        (out / "summary.json").unlink(missing_ok=True)  # it marks a finished run
        gathering = Gathering(
            [self._result(plate) for plate in self._wanted], sample.design, self._model, out
        )
        gathering.embeddings()
        if self._atlas is not None:
            gathering.calls(self._atlas, rules, self._temperatures)
            write_examples(self._wanted, gathering.tables["well"], sample.design, out / "examples.npz")
        summary = self._summary(sample, gathering, rules)
        write_json(summary, out / "summary.json")
        return Predictions(out, gathering.tables, summary)

    def _result(self, plate: Plate) -> PlateResult:
        made_by = [plate_results.FORMAT_VERSION, self._weights, self._embeddings]
        return PlateResult(self._kept / digest([*made_by, plate.content]))

    def _summary(self, sample: Screen, gathering: Gathering, rules: CallRules) -> dict[str, Any]:
        wells, tables, design = gathering.wells, gathering.tables, sample.design
        calls = {}
        for name in ("well", "treatment", "compounds"):
            if name in tables:
                treated = ~Screen(tables[name], "well", design).is_control
                calls[name] = {
                    str(call): int(n) for call, n in tables[name]["call"][treated].value_counts().items()
                }
        lines = set(wells.metadata["cell_line"])
        new_lines = sorted(lines - set(self._about.get("cell_lines", lines)))
        if new_lines:
            log.info(f"The model was not trained on cell line {listing(new_lines)}.")
        replicates, n_cells = tables["replicates"], wells.metadata["n_cells"].sum(min_count=1)
        return {
            "format_version": FORMAT_VERSION,
            "run": self._run,
            "model": self._model.name,
            "data": sample.name,
            "simulated": sample.simulated or self._about.get("simulated", False),
            "design": asdict(design),
            "classes": self._model.classes,
            "calibrated": bool(self._temperatures),
            "rules": asdict(rules),
            "new_cell_lines": new_lines,
            "n_plates": len(self._wanted),
            "n_wells": len(wells),
            "n_control_wells": int(wells.is_control.sum()),
            "n_empty_wells": int((wells.metadata["n_cells"] == 0).sum()),
            "n_cells": None if pd.isna(n_cells) else int(n_cells),
            "calls": calls,
            "replicate_map": float(replicates["map"].mean()) if len(replicates) else None,
        }


def _load(run: Path | str) -> tuple[Model, dict[str, Any], Atlas | None, str]:
    """And a digest of the model's files."""
    if str(run) == PRETRAINED:
        model = model_class("network").pretrained()
        return model, {}, None, digest(asdict(model.recipe))
    folder = model_folder(run)
    model, about = load_model(folder)
    if clash := set(model.classes) & set(REASONS):
        log.warning(
            f"The model's class {listing(clash)} cannot be told from the call of that name. See `predicted`."
        )
    files = {}
    for path in folder.glob("[!.]*.*"):
        with path.open("rb") as file:
            files[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    return model, about, Atlas.read(folder), digest(files)


def _chosen(plates: list[Plate], names: Sequence[str]) -> list[Plate]:
    known = {plate.name.casefold() for plate in plates}
    for name in names:
        if name.casefold() not in known:
            raise not_among("plate", name, "a plate of the data", (plate.name for plate in plates))
    wanted = {name.casefold() for name in names} or known
    return [plate for plate in plates if plate.name.casefold() in wanted]
