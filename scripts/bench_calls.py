"""How often moa-predict says `inactive` and `unknown` on bbbc021_wells, rightly and wrongly.

MOA_TEST_DATA=... python scripts/bench_calls.py [--model linear] [--seeds 3]

The seed deals the compounds of known MoAs into 5 folds; leaving each MoA out in turn needs none.
The baseline calls a treatment unknown when no class has a probability of one half.
"""

import argparse
import logging
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from moa_lightning import Screen, open_screen, predict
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="linear")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    data = Path(os.environ["MOA_TEST_DATA"], "bbbc021_wells")
    screen = open_screen(data / "profiles.csv.gz", platemap=data / "platemap.csv")
    treated, model, seeds = images_of(screen).query("not control"), arguments.model, range(arguments.seeds)
    new = held_out(screen, [list(own) for own in treated.groupby("label")["compound"].unique()], model, 0)
    known = [held_out(screen, deal(treated, "compound", 5, seed), model, seed) for seed in seeds]
    table = pd.DataFrame([shares(each, new) for each in known])
    print(f"bbbc021_wells, model={arguments.model}, {arguments.seeds} seed(s)")
    for name, values in table.items():
        print(f"  {name:52} {values.mean():.3f} ± {values.std(ddof=0):.3f}")


if __name__ == "__main__":
    main()
