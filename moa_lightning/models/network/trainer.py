"""Running Lightning: devices, checkpoints, curves, and what to say when a process is lost."""

import logging
import multiprocessing
import re
import signal
import threading
import time
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import Checkpoint, RichProgressBar
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.plugins.io import TorchCheckpointIO
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from torch.multiprocessing import ProcessExitedException, ProcessRaisedException

from moa_lightning.errors import UserError
from moa_lightning.files import whole
from moa_lightning.models.interface import Fitting
from moa_lightning.models.network.datamodule import CropDataModule
from moa_lightning.models.network.hardware import Hardware
from moa_lightning.models.network.learner import Learner
from moa_lightning.models.ranks import is_launched
from moa_lightning.progress import console

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 20  # short epochs do not each pay for one
AGAIN = "The same command with the same out= goes on from the last checkpoint."
LOST = re.compile(r"DataLoader worker|[Gg]loo|NCCL|Connection (closed|reset)")


class WholeCheckpoints(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        # Through a Python file, a full disk is an OSError.
        with whole(Path(path)) as partial, partial.open("wb") as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:
                raise error.__context__ or error from None


class EpochEnd(Checkpoint):
    """Reports each epoch's scores through a queue, since rank 0 may be another process, and checkpoints."""

    def __init__(self, path: Path | None, reports: Any) -> None:
        self.path, self.reports = path, reports
        self.saved = -float("inf")

    def on_train_epoch_start(self, trainer: pl.Trainer, learner: Any) -> None:
        self.started = time.monotonic()

    def on_train_epoch_end(self, trainer: Any, learner: Any) -> None:
        scores, epoch = learner.epoch_scores(), trainer.current_epoch + 1
        if not scores["train_loss"] < float("inf"):
            raise UserError(
                "The loss is no longer a number. Lower model.learning_rate, or use trainer.precision=32."
            )
        if trainer.is_global_zero:
            pace = {
                "cells": trainer.datamodule.sampler.cells_per_epoch,
                "seconds": time.monotonic() - self.started,
            }
            self.reports.put((scores | pace, epoch))
        due = time.monotonic() - self.saved > CHECKPOINT_SECONDS or epoch == trainer.max_epochs
        if self.path is not None and trainer.strategy.broadcast(due):
            trainer.save_checkpoint(self.path)
            self.saved = time.monotonic()


class KeepSigterm(pl.Callback):
    """Lightning answers SIGTERM by exiting as if all were well, and a scheduler would believe it."""

    def setup(self, trainer: pl.Trainer, learner: Any, stage: str) -> None:
        self.handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, trainer: pl.Trainer, learner: Any) -> None:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self.handler)


def fit(learner: Learner, data: CropDataModule, hardware: Hardware, fitting: Fitting) -> None:
    """The last epoch's weights are kept: no score picks one."""
    path = fitting.folder and fitting.folder / "last.ckpt"
    resume = path if path and path.exists() else None
    if resume and not zipfile.is_zipfile(resume):
        log.warning(f"{resume} is cut short, so this fit starts again.")
        resume = None
    elif resume:
        log.info(f"Going on from {resume}.")
    spawns = hardware.world_size > 1 and not is_launched()
    with _reporting(fitting, learner.schedule.epochs) as reports, _explained():
        bars = [RichProgressBar()] if console.is_terminal else []
        settings: dict[str, Any] = {
            "accelerator": hardware.device.type,
            "devices": hardware.devices if isinstance(hardware.devices, list) else hardware.devices_per_node,
            "num_nodes": hardware.num_nodes,
            "strategy": "auto"
            if hardware.world_size == 1
            else DDPStrategy(start_method="spawn" if spawns else "popen", gradient_as_bucket_view=True),
            "precision": hardware.precision_name,
            "max_epochs": learner.schedule.epochs,
            "callbacks": [EpochEnd(path, reports), KeepSigterm(), *bars],
            # A job of one task is ours to launch and submitit's to requeue, even under SLURM.
            "plugins": [
                WholeCheckpoints(),
                *([] if hardware.world_size > 1 and not spawns else [LightningEnvironment()]),
            ],
            "logger": False,
            "enable_progress_bar": bool(bars),
            "enable_model_summary": False,
            "num_sanity_val_steps": 0,
            "limit_val_batches": None if len(data.val) else 0,
            "use_distributed_sampler": False,
            "deterministic": "warn" if hardware.device.type == "cuda" else None,
            "default_root_dir": fitting.folder,
        }
        try:
            trainer = pl.Trainer(**settings | hardware.others)
        except (TypeError, MisconfigurationException) as error:
            raise UserError(
                f"Lightning refuses the trainer.* keys: {' '.join(str(error).split())}"
            ) from error
        learner.train()
        trainer.fit(learner, datamodule=data, ckpt_path=resume, weights_only=True)


@contextmanager
def _reporting(fitting: Fitting, epochs: int) -> Iterator[Any]:
    reports = multiprocessing.get_context("spawn").SimpleQueue()
    failures: list[Exception] = []

    def relay() -> None:
        for scores, epoch in iter(reports.get, None):
            try:
                if not console.is_terminal and (epoch == epochs or epoch % -(-epochs // 10) == 0):
                    text = ", ".join(f"{name} {round(value, 3):g}" for name, value in scores.items())
                    log.info(f"Epoch {epoch} of {epochs}: {text}")
                if fitting.tracker is not None:
                    fitting.tracker.log(scores, epoch)
            except Exception as error:  # the queue must still be emptied, or training would block on it
                failures.append(error)

    thread = threading.Thread(target=relay, daemon=True)
    thread.start()
    try:
        yield reports
    finally:
        reports.put(None)
        thread.join()
    if failures:
        raise failures[0]


@contextmanager
def _explained() -> Iterator[None]:
    """Lightning's advice is for those who write a Trainer, and a lost process is no bug to trace."""
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
            yield
    except ProcessExitedException as error:
        raise UserError(f"A training process was lost ({error}). {AGAIN}") from None
    except (ProcessRaisedException, RuntimeError) as error:
        last = str(error).strip().splitlines()[-1]
        if "UserError: " in last:
            raise UserError(last.partition("UserError: ")[2]) from None
        if "No space left" in last:
            raise UserError(f"The disk is full. Free some space. {AGAIN}") from None
        if isinstance(error, torch.OutOfMemoryError) or "out of memory" in last:
            raise UserError("The device is out of memory. Lower model.batch_size or model.size.") from None
        if LOST.search(str(error)):
            raise UserError(f"A loader worker or another rank was lost ({last[:120]}). {AGAIN}") from None
        raise
