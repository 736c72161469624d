"""moa-screen beside a plain pandas, pycytominer and random-forest script, on a simulated screen of cells.

    python scripts/bench_screen.py                               0.9 million cells
    python scripts/bench_screen.py --millions 10 [--csv]         the plain script needs about 10 GB
    python scripts/bench_screen.py --millions 57 --no-baseline   needs 35 GB of disk

moa-screen runs all four stages from the gene sets. The plain script is handed its classes and its split, and
does only stages C and D. Accuracy is balanced, over the cells of wells that neither was trained on.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

CELLS_A_WELL = 1200  # as in Omta et al.
KEYS = ["plate", "well"]


def simulate(folder: Path, millions: float, csv: bool) -> None:
    import pyarrow as pa
    import pyarrow.csv

    from moa_lightning.discovery.simulate import SimulatedScreen

    layouts = max(1, round(millions * 1e6 / (2 * 384 * CELLS_A_WELL)))
    screen = SimulatedScreen(genes=368 * layouts, cells=CELLS_A_WELL)
    (folder / "cells").mkdir()
    for plate in screen.plates():
        table = plate.metadata[[*KEYS, "gene"]].join(plate.features)
        path = folder / "cells" / table["plate"][0]
        if csv:
            pyarrow.csv.write_csv(pa.Table.from_pandas(table), path.with_suffix(".csv"))
        else:
            table.to_parquet(path.with_suffix(".parquet"), use_dictionary=[*KEYS, "gene"])
    screen.truth.to_csv(folder / "truth.csv", index=False)
    lines = ["\t".join([name, "", *genes]) for name, genes in screen.gene_sets.items()]
    (folder / "sets.gmt").write_text("\n".join(lines))


def plain_script(folder: Path) -> None:
    import pandas as pd
    from pycytominer import normalize
    from sklearn.ensemble import RandomForestClassifier

    plates = []
    for path in sorted((folder / "cells").iterdir()):
        plate = pd.read_csv(path) if path.suffix == ".csv" else pd.read_parquet(path)
        features = [name for name in plate if name.startswith("feature")]
        plates.append(
            normalize(
                plate,
                features,
                meta_features=[*KEYS, "gene"],
                samples="gene == 'neg'",
                method="mad_robustize",
            )
        )
    cells = pd.concat(plates, ignore_index=True)
    del plates
    wells = pd.read_csv(folder / "out/wells.csv").query("part == 'train'")
    taught = cells.merge(wells[[*KEYS, "training_class"]]).sample(frac=1, random_state=0)
    taught = taught.groupby("training_class").head(40_000 // wells["training_class"].nunique())
    forest = RandomForestClassifier(128, class_weight="balanced", n_jobs=-1, random_state=0)
    forest.fit(taught[features], taught["training_class"])
    scores = pd.DataFrame(forest.predict_proba(cells[features]), columns=forest.classes_)
    by_well = [cells[key] for key in KEYS]
    scores.groupby(by_well).agg(["median", "sem"]).to_csv(folder / "plain_scores.csv")
    shares = scores.eq(scores.max(axis=1), axis=0).groupby(by_well).mean().rename_axis(columns="class")
    shares.stack().rename("share").to_csv(folder / "plain_shares.csv")


def accuracy(folder: Path, shares: str) -> float:
    import pandas as pd

    truth = pd.read_csv(folder / "truth.csv").query("strength == 1").set_index("gene")["pathway"]
    wells = pd.read_csv(folder / "out/wells.csv").query("part != 'train'")
    wells["class"] = wells["gene"].map(truth.to_dict() | {"neg": "negative"})
    right = wells[[*KEYS, "class"]].merge(pd.read_csv(folder / shares))
    return right.groupby("class")["share"].mean().mean()


def timed(*command: object) -> tuple[float, float, float]:
    """Seconds, CPU-seconds and peak gigabytes."""
    start = time.perf_counter()
    child = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{command} failed.")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--millions", type=float, default=1)
    parser.add_argument("--csv", action="store_true", help="CSV files, not Parquet")
    parser.add_argument("--no-baseline", action="store_true")
    parser.add_argument("--step", nargs=2, help=argparse.SUPPRESS)  # each runs in a process of its own
    options = parser.parse_args()
    if options.step:
        step, folder = options.step[0], Path(options.step[1])
        return plain_script(folder) if step == "plain" else simulate(folder, options.millions, options.csv)
    with TemporaryDirectory() as name:
        folder, again = Path(name), [sys.executable, *sys.argv, "--step"]
        timed(*again, "simulate", folder)
        keys = [f"data.path={folder}/cells", "data.perturbation=gene", "data.control=neg"]
        keys += [f"gene_sets={folder}/sets.gmt", f"out={folder}/out"]
        runs = {
            "moa-screen": (timed(Path(sys.executable).with_name("moa-screen"), *keys), "out/well_scores.csv")
        }
        if not options.no_baseline:
            runs["plain script"] = timed(*again, "plain", folder), "plain_shares.csv"

        import pandas as pd

        cells = pd.read_csv(folder / "out/wells.csv")["n_cells"].sum()
        print(f"{cells:,} simulated cells × 41 features, {'CSV' if options.csv else 'Parquet'}")
        for who, ((seconds, cpu, peak), shares) in runs.items():
            right = accuracy(folder, shares)
            print(f"{who:13} {seconds:7.1f} s {cpu:7.1f} CPU-s {peak:6.2f} GB   accuracy {right:.3f}")
        if not options.no_baseline:
            ours, plain = (figures for figures, _ in runs.values())
            print(f"{plain[0] / ours[0]:.1f}x as fast; {plain[1] / ours[1]:.1f}x by CPU time")


if __name__ == "__main__":
    main()
