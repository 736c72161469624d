"""moa-predict."""

from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from moa_lightning.cli.data import as_tuple, check_files, data_arguments
from moa_lightning.cli.launch import launch
from moa_lightning.cli.output import in_sweep, output_folder, plain
from moa_lightning.cli.report import end_with_report
from moa_lightning.errors import UserError
from moa_lightning.models.saving import saved_design
from moa_lightning.progress import console
from moa_lightning.screen.design import Design

# The same out= can be called again with other values of these.
MAY_DIFFER = ["plate", "fdr", "toxic_below", "min_cells", "min_similarity", "embeddings", "trainer"]


def run(cfg: DictConfig) -> None:
    if not isinstance(cfg.run, str):
        raise UserError("Give run=: the folder of one moa-train run, or `pretrained` to embed a store.")
    _inherit(cfg.data, saved_design(cfg.run))
    data = data_arguments(cfg.data)
    if not data["path"]:
        raise UserError("Give data.path=: the store or feature table to predict.")
    check_files(data, {})

    from moa_lightning.evaluation.calls import CallRules
    from moa_lightning.evaluation.predict import PLATES, PredictJob

    rules = CallRules(**{rule.name: cfg[rule.name] for rule in fields(CallRules)})
    path, plates = data.pop("path"), as_tuple(cfg.plate)

    def predicted(out: Path) -> PredictJob:
        job = PredictJob(cfg.run, path, out / PLATES, plates, cfg.embeddings, plain(cfg.trainer), data)
        job.predict_plates()
        return job

    if in_sweep() and plates:
        predicted(Path(cfg.out).expanduser())
        console.print(
            f"Done: {', '.join(plates)}. To gather, leave -m and plate= away, and give out={cfg.out}."
        )
        return
    with output_folder(cfg, MAY_DIFFER) as out:
        summary = predicted(out).gather(out, rules).summary
        console.print(*_findings(summary), f"The results are in {out}.", sep="\n")
        end_with_report(out)


def _inherit(data: DictConfig, design: Design) -> None:
    """What the user leaves unsaid is as it was in training."""
    given = {override.partition("=")[0].lstrip("+") for override in HydraConfig.get().overrides.task}
    for key, value in asdict(design).items():
        if not {"data", f"data.{key}"} & given:
            data[key] = value


def _findings(summary: dict[str, Any]) -> list[str]:
    lines = ["SIMULATED data or model."] if summary["simulated"] else []
    lines.append(f"{summary['n_wells']:,} wells on {summary['n_plates']:,} plate(s).")
    if calls := summary["calls"].get("treatment"):
        lines.append("Treatments: " + ", ".join(f"{n:,} {call}" for call, n in calls.items()) + ".")
    if summary["replicate_map"] is not None:
        lines.append(f"Replicates against controls: mean average precision {summary['replicate_map']:.2f}.")
    return lines


def main() -> None:
    launch("predict", run, text=["run", "plate"])
