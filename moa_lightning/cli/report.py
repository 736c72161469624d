"""moa-report, and the report with which every other command ends."""

import logging
from pathlib import Path

from omegaconf import DictConfig

from moa_lightning.cli.data import as_tuple
from moa_lightning.cli.launch import launch
from moa_lightning.cli.output import output_folder
from moa_lightning.errors import UserError
from moa_lightning.progress import console
from moa_lightning.screen.design import Design

log = logging.getLogger(__name__)


def end_with_report(folder: Path, design: Design | None = None) -> None:
    """The results are on disk by now, and a report that cannot be drawn does not fail the job."""
    from moa_lightning.report.drawing import write_report

    try:
        console.print(f"Report: {write_report(folder, design)}")
    except OSError:
        raise
    except Exception as error:
        log.warning(
            f"The results are in {folder}, but their report could not be drawn: {error!r}. "
            f"To try again: moa-report redraw={folder}",
            exc_info=True,
        )


def run(cfg: DictConfig) -> None:
    if (cfg.runs is None) == (cfg.redraw is None):
        raise UserError(
            "Give runs=: the out= of a sweep of moa-train. Or give redraw=: one command's folder."
        )
    key = "runs" if cfg.redraw is None else "redraw"
    folders = [Path(path).expanduser() for path in as_tuple(cfg[key])]
    for folder in folders:
        if not folder.is_dir():
            raise UserError(f"{key}={folder} is not a folder.")
    if key == "redraw":
        if cfg.out is not None:
            raise UserError("redraw= writes into the folder that it is given. Leave out= away.")
        from moa_lightning.report.drawing import write_report

        for folder in folders:
            console.print(f"Report: {write_report(folder)}")
        return

    from moa_lightning.report.compare import compare_runs

    with output_folder(cfg) as out:
        comparison = compare_runs(folders, out)
        for warning in comparison.warnings:
            log.warning(warning)
        marks = ["The data is SIMULATED."] if comparison.scores["simulated"].any() else []
        console.print(*marks, *comparison.findings, f"Report: {comparison.report}", sep="\n")


def main() -> None:
    launch("report", run, text=["runs", "redraw"])
