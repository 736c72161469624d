"""How often moa-predict says `inactive` and `unknown` on bbbc021_wells, rightly and wrongly.

MOA_TEST_DATA=... python scripts/bench_calls.py [--model linear] [--seeds 3] [--doses]

The seed deals the compounds of known MoAs into 5 folds; leaving each MoA out in turn needs none.
The baseline calls a treatment unknown when no class has a probability of one half.
--doses instead trains on the control wells of bbbc013_plate and predicts its two dose series (minutes).
"""

import argparse
import logging
import os
import tarfile
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from moa_lightning import Design, Screen, open_screen, predict, prepare_images
from moa_lightning.training.groups import deal, images_of
from moa_lightning.training.run import train


def held_out(screen: Screen, folds: list[list[str]], model: str, seed: int) -> dict[str, pd.DataFrame]:
    """The calls for each fold's compounds, and for the DMSO wells, by a model trained on the others."""
    found: dict[str, list[pd.DataFrame]] = {"well": [], "treatment": [], "compounds": []}
    for compounds in folds:
        with TemporaryDirectory() as folder:
            run = Path(folder, "run")
            train(screen.take(~screen.is_one_of(tuple(compounds))), run, "final", model=model, seed=seed)
            tables = predict(run, screen, Path(folder, "calls")).tables
        for level, kept in found.items():
            kept.append(
                tables[level][tables[level]["compound"].isin(["DMSO"] if level == "well" else compounds)]
            )
    return {level: pd.concat(tables) for level, tables in found.items()}


def shares(known: dict[str, pd.DataFrame], new: dict[str, pd.DataFrame]) -> dict[str, float]:
    named = known["treatment"][~known["treatment"]["call"].isin(["inactive", "unknown"])]

    def unsure(table: pd.DataFrame) -> float:
        return float((table.filter(regex="^p_").max(axis=1) < 0.5).mean())

    return {
        "DMSO wells called inactive": (known["well"]["call"] == "inactive").mean(),
        "held-out treatments called inactive": (known["treatment"]["call"] == "inactive").mean(),
        "treatments of a left-out MoA called inactive": (new["treatment"]["call"] == "inactive").mean(),
        "treatments of a left-out MoA called unknown": (new["treatment"]["call"] == "unknown").mean(),
        "  baseline, left-out MoA": unsure(new["treatment"]),
        "held-out treatments of known MoAs called unknown": (known["treatment"]["call"] == "unknown").mean(),
        "  baseline, known MoAs": unsure(known["treatment"]),
        "held-out compounds of known MoAs called unknown": (known["compounds"]["call"] == "unknown").mean(),
        "held-out treatments given a class: right": (named["call"] == named["label"]).mean(),
    }


def dmso_as_compounds(screen: Screen, model: str, seed: int) -> float:
    """The share called inactive, of one DMSO well a plate that is kept from training and renamed."""
    table = screen.metadata
    wells = table["well"][screen.is_control].unique()
    posing = (
        screen.is_control & (table["well"] == np.random.default_rng(seed).choice(np.array(wells))).to_numpy()
    )
    names = table["compound"].astype("string").mask(posing, "posing")
    with TemporaryDirectory() as folder:
        train(screen.take(~posing), Path(folder, "run"), "final", model=model, seed=seed)
        renamed = replace(screen, metadata=table.assign(compound=names))
        calls = predict(Path(folder, "run"), renamed, Path(folder, "calls")).tables["well"]
    return float((calls["call"][calls["compound"] == "posing"] == "inactive").mean())


def doses(data: Path, model: str, seeds: range) -> None:
    design = Design(label="phenotype", control=("untreated",), control_as_class=True)
    with TemporaryDirectory() as folder, tarfile.open(data / "images.tar.xz") as archive:
        archive.extractall(folder, filter="data")
        store, pattern = (
            Path(folder, "cells.zarr"),
            r"Channel(?P<channel>\d)-\d+-(?P<row>[A-H])-(?P<column>\d+)",
        )
        prepare_images(Path(folder, "images"), store, channels=["GFP", "DNA"], pattern=pattern)
        screen = open_screen(store, design, data / "platemap.csv", columns={"concentration": "dose_rank"})
        for seed in seeds:
            run = Path(folder, f"run{seed}")
            train(screen.take(screen.labels.notna().to_numpy()), run, "final", model=model, seed=seed)
            wells = predict(run, screen, Path(folder, "calls")).tables["well"]
            for drug, own in wells[wells["label"].isna()].groupby("compound"):
                rho = own["p_nuclear"].corr(own["concentration"], method="spearman")
                print(f"bbbc013_plate, model={model}, seed {seed}, {drug}: Spearman {rho:.3f} over wells")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="linear")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--doses", action="store_true")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    if arguments.doses:
        doses(Path(os.environ["MOA_TEST_DATA"], "bbbc013_plate"), arguments.model, range(arguments.seeds))
        return
    data = Path(os.environ["MOA_TEST_DATA"], "bbbc021_wells")
    screen = open_screen(data / "profiles.csv.gz", platemap=data / "platemap.csv")
    treated, model, seeds = images_of(screen).query("not control"), arguments.model, range(arguments.seeds)
    new = held_out(screen, [list(own) for own in treated.groupby("label")["compound"].unique()], model, 0)
    known = [held_out(screen, deal(treated, "compound", 5, seed), model, seed) for seed in seeds]
    table = pd.DataFrame([shares(each, new) for each in known])
    table["DMSO wells posing as compounds called inactive"] = [
        dmso_as_compounds(screen, model, s) for s in seeds
    ]
    print(f"bbbc021_wells, model={arguments.model}, {arguments.seeds} seed(s)")
    for name, values in table.items():
        print(f"  {name:52} {values.mean():.3f} ± {values.std(ddof=0):.3f}")


if __name__ == "__main__":
    main()
