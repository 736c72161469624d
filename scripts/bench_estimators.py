"""Feature models on the public well tables: held-out compounds, an unseen cell line, NSC and NSCB.

MOA_TEST_DATA=... python scripts/bench_estimators.py [--paper] [--ablation] [--models linear gbt ...]

--paper adds gbt_paper, which takes minutes. --ablation takes the default steps away one at a time.
"""

import argparse
import logging
import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from moa_lightning import Design, Screen, open_screen
from moa_lightning.models.recipes import make_model
from moa_lightning.training.run import train
from moa_lightning.training.splits import Split

ABLATIONS: dict[str, dict[str, Any]] = {
    "all steps": {},
    "no logarithm": {"LogScale": None},
    "median and MAD, not mean and SD": {"ControlZScore": {"robust": True}},
    "no sphering": {"Sphere": None},
    "no damping within compounds": {"DampWithinCompound": None},
    "control z-scores alone": {"LogScale": None, "Sphere": None, "DampWithinCompound": None},
}


def scores(screen: Screen, experiment: str, holdout: str | None, model: Any, seed: int) -> dict[str, Any]:
    with TemporaryDirectory() as out:
        folds = 5 if experiment == "loco_compound" else None
        result = train(screen, out, experiment, holdout, model, seed=seed, split=Split(folds=folds))
    assert result is not None
    return result.metrics


def spread(values: list[float]) -> str:
    return f"{np.mean(values):.3f} ± {np.std(values):.3f}"


def compounds(screen: Screen, model: Any, seeds: range) -> tuple[str, float]:
    """Accuracy per well, and the seconds that the five fits took."""
    runs = [scores(screen, "loco_compound", "all", model, seed) for seed in seeds]
    seconds = np.mean([sum(fold["fit_seconds"] for fold in run["folds"].values()) for run in runs])
    return spread([run["test"]["well"]["accuracy"] for run in runs]), float(seconds)


def lines(screen: Screen, model: Any, seeds: range) -> str:
    found = []
    for line in ("LM2", "MDA-MB-231"):
        runs = [scores(screen, "loco_cellline", line, model, seed) for seed in seeds]
        found.append(f"{line} {spread([run['test']['well']['accuracy'] for run in runs])}")
    return ", ".join(found)


def neighbours(screen: Screen, model: Any) -> str:
    """No seed enters these."""
    found = {name: scores(screen, name, None, model, 0)["test"]["treatment"] for name in ("nsc", "nscb")}
    return ", ".join(f"{name.upper()} {s['accuracy'] * s['n']:.0f}/{s['n']}" for name, s in found.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="*", default=["linear", "gbt"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--paper", action="store_true")
    parser.add_argument("--ablation", action="store_true")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    data, seeds = Path(os.environ["MOA_TEST_DATA"]), range(arguments.seeds)
    bbbc = open_screen(data / "bbbc021_wells/profiles.csv.gz", platemap=data / "bbbc021_wells/platemap.csv")
    idr = open_screen(data / "idr0028_two_lines/wells.csv.gz", Design("gene", "gene", control=("mock",)))

    print(f"bbbc021_wells, 5 folds of compounds, accuracy per well over {len(seeds)} seeds")
    for name in [*arguments.models, *(["gbt_paper"] if arguments.paper else [])]:
        accuracy, seconds = compounds(bbbc, make_model(name), seeds)
        print(f"  {name:10} {accuracy}   fitted in {seconds:.1f} s", flush=True)

    print("bbbc021_wells, nearest treatment; idr0028_two_lines, model=linear, accuracy per well")
    profile = make_model("linear").recipe.profile
    for name, change in ABLATIONS.items():
        if arguments.ablation or name in ("all steps", "control z-scores alone"):
            nearest, linear = (make_model(kind, profile=profile | change) for kind in ("nearest", "linear"))
            print(f"  {name:32} {neighbours(bbbc, nearest)}; {lines(idr, linear, seeds)}", flush=True)


if __name__ == "__main__":
    main()
