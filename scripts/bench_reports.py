"""The time and size of each report for a simulated screen of 384-well plates.

    python scripts/bench_reports.py [--plates 100] [--keep FOLDER]

Each report is drawn in a new process, imports included. The baseline is one of its figures, a map of every
plate, drawn with matplotlib from an array and saved as SVG.
"""

import argparse
import logging
import resource
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from moa_lightning import Design, Screen, analyse_screen, predict, train
from moa_lightning.discovery.results import write_results
from moa_lightning.discovery.simulate import WELLS, SimulatedScreen
from moa_lightning.screen.crops import Geometry
from moa_lightning.screen.store import Store

SITES, CELLS = 4, 2  # in each well, and in each field
BASELINE = """
import sys, numpy, matplotlib.figure
plates = int(sys.argv[2])
figure = matplotlib.figure.Figure((12, plates / 4 + 1))
for number, axes in enumerate(figure.subplots(-(-plates // 6), 6, squeeze=False).flat):
    axes.imshow(numpy.random.rand(16, 24), interpolation="none")
    axes.set(title=f"P{number}", xticks=[], yticks=[])
figure.savefig(sys.argv[1])
"""


def make_store(path: Path, plates: int) -> None:
    """Its crops are few and small: a report reads at most 240 of them."""
    random, geometry = np.random.default_rng(0), Geometry(tuple("ABCDE"), (32, 32), "uint8")
    store = Store.create(path, geometry, simulated=True)
    for number in range(plates):
        wells = WELLS.repeat(SITES)
        fields = pd.DataFrame({"cell_line": "HeLa", "plate": f"P{number}", "well": wells, "n_cells": CELLS})
        bad = random.random(len(fields)) < 0.02
        fields = fields.assign(
            site=(fields.index % SITES + 1).astype(str),
            compound=f"CMPD-{number}-" + fields["well"],
            concentration=1.0,
            image=f"/data/screen/P{number}/" + fields["well"] + ".tif",
            left_out=bad,
            flag=pd.Series("out of focus", fields.index).where(bad),
            blur=random.gamma(9, 0.2, len(fields)),
            saturation=random.exponential(0.002, len(fields)),
        )
        cells = fields.loc[fields.index.repeat(CELLS), ["cell_line", "plate", "well", "site", "compound"]]
        with store.add_plate("HeLa", f"P{number}", "bench") as writer:
            writer.append(random.integers(4, size=(len(cells), *geometry.shape), dtype=np.uint8), cells)
            writer.fields = fields
            previews = {"gain": random.normal(1, 0.1, (5, 24, 24))}
            for row in [*np.flatnonzero(bad)[:4], *np.flatnonzero(~bad)[:4]]:
                previews[f"field_{row}"] = random.integers(255, size=(5, 384, 384), dtype=np.uint8)
                previews[f"centres_{row}"] = random.uniform(0, 384, (100, 2))
            np.savez(writer.folder / "preview.npz", **previews)


def make_outputs(folder: Path, plates: int) -> None:
    make_store(folder / "prepare", plates)
    simulation = SimulatedScreen(genes=368 * plates // 2, pathway_genes=4 * plates)
    screen = simulation.wells()
    write_results(analyse_screen(screen, gene_sets=simulation.gene_sets, model="linear"), folder / "screen")

    # Every gene stands in for a compound, at two doses.
    pathways = simulation.truth.set_index("gene")["pathway"].fillna("none").astype("string")
    plate = pd.factorize(screen.metadata["plate"])[0]
    metadata = screen.metadata.assign(
        moa=screen.metadata["gene"].map(pathways), concentration=10.0 ** (plate % 2)
    )
    library: Screen = replace(screen, metadata=metadata, design=Design(perturbation="gene", control=("neg",)))
    train(library, folder / "train", "within_cellline", model="linear")
    predict(folder / "train", library, folder / "predict")


def timed(code: str, *arguments: object) -> str:
    def used() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    start, before = time.perf_counter(), used()
    subprocess.run([sys.executable, "-c", code, *map(str, arguments)], check=True)
    return f"{time.perf_counter() - start:6.1f} s {used() - before:6.1f} CPU-s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--plates", type=int, default=100)
    parser.add_argument("--keep", type=Path, help="make the outputs here, or use those that are")
    arguments = parser.parse_args()
    logging.getLogger("moa_lightning").setLevel(logging.ERROR)
    with TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        if not (folder / "predict" / "summary.json").exists():
            make_outputs(folder, arguments.plates)
        print(f"{arguments.plates} plates, simulated")
        for name in ("prepare", "train", "predict", "screen"):
            taken = timed("import sys, moa_lightning; moa_lightning.write_report(sys.argv[1])", folder / name)
            size, figures = (
                (folder / name / "report.html").stat().st_size,
                [*folder.glob(f"{name}/figures/*")],
            )
            print(f"{name:22}{taken} {size / 1e6:5.1f} MB {len(figures):3} figures")
        print(
            f"{'matplotlib, one figure':22}{timed(BASELINE, Path(scratch, 'plates.svg'), arguments.plates)}"
        )


if __name__ == "__main__":
    main()
