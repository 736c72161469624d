"""moa-train."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from moa_lightning.cli.data import as_tuple, check_files, data_arguments
from moa_lightning.cli.launch import launch
from moa_lightning.cli.output import in_sweep, job_folder, output_folder, plain
from moa_lightning.cli.report import end_with_report
from moa_lightning.errors import UserError
from moa_lightning.models.ranks import is_follower
from moa_lightning.progress import console

LOGGER_TEXT = ["logger.project", "logger.entity", "logger.group"]


def run(cfg: DictConfig) -> None:
    keys, data = plain(cfg), data_arguments(cfg.data)
    check_files(data, {"init_from": keys["init_from"], "split.from": keys["split"]["from"]})
    if not isinstance(keys["seed"], int) or keys["seed"] < 0:
        raise UserError(f"seed={keys['seed']} should be a whole number, 0 or more.")
    switches = {"shuffle_labels": keys["shuffle_labels"], "trainer.compile": keys["trainer"]["compile"]}
    for key, value in switches.items():
        if not isinstance(value, bool):  # `no` is text, which would count as true
            raise UserError(f"{key}={value} should be true or false.")
    follows = is_follower(keys["trainer"])
    if keys["trainer"]["num_nodes"] != 1 and keys["out"] is None:
        raise UserError("On several nodes, give out=: a folder that all of them can read.")
    free = ["logger", "trainer.workers", "trainer.compile"]
    with nullcontext(job_folder(cfg)) if follows else output_folder(cfg, free) as out:
        with nullcontext() if follows else _tracking(cfg, out) as tracker:
            _train(keys, data, out, tracker)
        if not follows:
            end_with_report(out)


def _tracking(cfg: DictConfig, out: Path) -> AbstractContextManager[Any]:
    settings = plain(cfg.logger)
    if settings.pop("kind") != "wandb":
        return nullcontext()
    from moa_lightning.report.tracking import track_wandb

    settings["group"] = settings["group"] or (out.resolve().parent.name if in_sweep() else None)
    return track_wandb(out, plain(cfg), **settings)


def _train(keys: dict[str, Any], data: dict[str, Any], out: Path, tracker: Any) -> None:
    from moa_lightning.models.interface import Transfer
    from moa_lightning.models.recipes import build_model
    from moa_lightning.prepare.simulate import Panel, simulated_store
    from moa_lightning.screen.opening import open_screen
    from moa_lightning.training.run import train
    from moa_lightning.training.splits import Split
    from moa_lightning.training.summary import remarks, score_table

    is_network = keys["model"]["kind"] == "network"
    model = build_model(keys["model"] | ({"augment": keys["augment"]} if is_network else {}))
    repeat = keys["split"].pop("from")
    split = Split(
        **keys["split"] | {"extra_lines": as_tuple(keys["split"]["extra_lines"])},
        repeat=repeat and Path(repeat).expanduser(),
    )
    data["path"] = data["path"] or [simulated_store(Panel(**keys["simulation"]))]
    result = train(
        open_screen(**data, level=keys["model"].get("level")),
        out,
        keys["experiment"],
        keys["holdout"],
        model,
        seed=keys["seed"],
        split=split,
        init_from=keys["init_from"],
        shuffle_labels=keys["shuffle_labels"],
        trainer=keys["trainer"],
        transfer=Transfer(**keys.get("transfer", {})),
        tracker=tracker,
    )
    if result is not None:
        console.print(score_table(result.metrics), soft_wrap=False)
        console.print(*remarks(result.metrics), sep="\n")


def main() -> None:
    launch("train", run, text=["holdout", "init_from", "split.extra_lines", "split.from", *LOGGER_TEXT])
