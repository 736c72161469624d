"""Add a ready dashboard to a W&B project whose runs came from `moa-train logger=wandb`.

    pip install wandb-workspaces
    python scripts/wandb_dashboard.py ENTITY [--project moa_lightning] [--level well] [--dry-run]

It is saved as a new view, so the project's other views stay as they are.
"""

import argparse
import os

os.environ.setdefault("WANDB_ERROR_REPORTING", "false")

import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as workspaces


def dashboard(entity: str, project: str, level: str = "well") -> workspaces.Workspace:
    score = f"{level}/balanced_accuracy"
    beside = [f"{side}/{score}" for side in ("test", "baseline_metadata", "baseline_cell_count", "chance")]
    sections = {
        "Scores": [
            panels.BarPlot(title="Balanced accuracy, beside the baselines", metrics=beside),
            panels.BarPlot(title="By model", metrics=beside[:1], groupby=panels.Config("model.name")),
            panels.BarPlot(title="By held-out set", metrics=beside[:1], groupby=panels.Config("holdout")),
        ],
        "Training": [
            panels.LinePlot(title=name.capitalize(), x="Step", y=[f"fit/train_{name}", f"fit/val_{name}"])
            for name in ("loss", "accuracy")
        ],
        "Predictions": [
            panels.CustomChart(
                query={"summaryTable": {"tableKey": f"confusion/{level}_table"}},
                chart_name="wandb/confusion_matrix/v1",
                chart_fields={name: name for name in ("Actual", "Predicted", "nPredictions")},
            ),
            panels.WeavePanelSummaryTable(table_name=f"predictions/{level}"),
        ],
        "Example cells": [
            panels.MediaBrowser(title=side.capitalize(), media_keys=[f"examples/{side}"])
            for side in ("right", "wrong")
        ],
    }
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name="moa_lightning",
        sections=[workspaces.Section(name=name, panels=own, is_open=True) for name, own in sections.items()],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("entity", help="your W&B user or team")
    parser.add_argument("--project", default="moa_lightning")
    parser.add_argument("--level", choices=["well", "treatment"], default="well")
    parser.add_argument("--dry-run", action="store_true", help="print the dashboard, and send nothing")
    arguments = parser.parse_args()
    workspace = dashboard(arguments.entity, arguments.project, arguments.level)
    print(workspace if arguments.dry_run else workspace.save().url)


if __name__ == "__main__":
    main()
