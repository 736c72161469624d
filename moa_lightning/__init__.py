"""Mechanism of action and phenotypes from high-content imaging screens."""

import logging
from importlib import import_module
from typing import Any

# Imported on first use, so that `--help` and table jobs do not pay for pandas or torch.
_PUBLIC = {
    "Design": "screen.design",
    "Screen": "screen.screen",
    "UserError": "errors",
    "iter_plates": "screen.opening",
    "Split": "training.splits",
    "make_model": "models.recipes",
    "train": "training.run",
    "measured": "prepare.measure",
    "open_screen": "screen.opening",
    "prepare_images": "prepare.images",
    "import_crops": "prepare.precut",
    "PlateMaps": "prepare.plates",
    "analyse_screen": "discovery.analysis",
    "cluster_profiles": "discovery.clusters",
    "enrich": "discovery.enrichment",
    "read_gene_sets": "discovery.gene_sets",
    "write_report": "report.drawing",
    "compare_runs": "report.compare",
    "track_wandb": "report.tracking",
    "predict": "evaluation.predict",
}
__all__ = list(_PUBLIC)

logging.getLogger(__name__).setLevel(logging.INFO)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_PUBLIC[name]}"), name)
