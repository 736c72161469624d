"""A table of cells to normalised, selected well profiles: moa_lightning beside pycytominer.

Both take each well's median, give robust z-scores against each plate's DMSO wells, and drop features that do
not vary or that correlate above 0.9. Each runs in a process of its own, on the same simulated file. Times
leave out the imports; memory is the process's peak, imports included.

    python scripts/bench_tables.py                    41 and 1,500 features, CSV and Parquet
    python scripts/bench_tables.py --scale 4          four times the cells
    python scripts/bench_tables.py --stream 10000000  iter_plates on that many cells of 41 features
    python scripts/bench_tables.py --store 6000000    opening a store with that many cells
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

WELLS = [f"{row}{column:02}" for row in "ABCDEFGHIJKLMNOP" for column in range(1, 25)]
COMPOUNDS = ["DMSO" if number % 12 == 0 else f"drug{number}" for number in range(len(WELLS))]
KEYS = ["Metadata_Plate", "Metadata_Well", "Metadata_compound"]


def write_cells(path: Path, n_plates: int, per_well: int, n_features: int) -> None:
    """Plates of correlated features, with all the digits that CellProfiler writes."""
    rng = np.random.default_rng(0)
    well = np.repeat(np.arange(len(WELLS)), per_well)
    factors = rng.normal(size=(len(WELLS), 12))[well] + rng.normal(size=(len(well), 12))
    columns = {
        "Metadata_Well": pa.array(WELLS).take(well),
        "Metadata_compound": pa.array(COMPOUNDS).take(well),
        "Metadata_Site": np.arange(len(well)) % per_well * 4 // per_well + 1,
        "Metadata_ObjectNumber": np.arange(len(well)) % per_well + 1,
    }
    for number in range(n_features):
        values = 50 + factors @ rng.normal(size=12) + rng.normal(size=len(well))
        columns[f"Cells_Texture_Feature_{number}"] = values
    plate = pa.table(columns)
    if path.suffix == ".parquet":
        schema = plate.schema.insert(0, pa.field(KEYS[0], pa.string()))
        with pq.ParquetWriter(path, schema) as writer:
            for number in range(n_plates):
                writer.write_table(plate.add_column(0, KEYS[0], pa.repeat(f"P{number}", len(plate))))
        return
    text = pa.BufferOutputStream()
    pyarrow.csv.write_csv(plate, text, pyarrow.csv.WriteOptions(quoting_style="none"))
    header, _, rows = text.getvalue().to_pybytes().rstrip().partition(b"\n")
    with path.open("wb") as file:
        file.write(f"{KEYS[0]},".encode() + header)
        for number in range(n_plates):
            file.write((b"\n" + rows).replace(b"\n", f"\nP{number},".encode()))


def ours() -> Callable[[Path], str]:
    from moa_lightning import open_screen
    from moa_lightning.features.normalise import ControlZScore
    from moa_lightning.features.select import DropCorrelated, DropUninformative

    def run(path: Path) -> str:
        wells = open_screen(path, level="well")
        scores = ControlZScore(robust=True, squash=None).fit_transform(
            wells.features.to_numpy(), screen=wells
        )
        return "{} wells × {}".format(
            *DropCorrelated().fit_transform(DropUninformative().fit_transform(scores)).shape
        )

    return run


def pycytominer() -> Callable[[Path], str]:
    from pycytominer import aggregate, feature_select, normalize

    warnings.simplefilter("ignore", pd.errors.PerformanceWarning)

    def run(path: Path) -> str:
        cells = pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path)
        wells = aggregate(cells, strata=KEYS, operation="median")
        plates = [
            normalize(
                plate.reset_index(drop=True), samples="Metadata_compound == 'DMSO'", method="mad_robustize"
            )
            for _, plate in wells.groupby(KEYS[0])
        ]
        kept = feature_select(pd.concat(plates), operation=["variance_threshold", "correlation_threshold"])
        return f"{len(kept)} wells × {kept.shape[1] - len(KEYS)}"

    return run


def stream() -> Callable[[Path], str]:
    from moa_lightning import iter_plates

    return lambda path: f"{sum(map(len, iter_plates(path))):,} cells"


def store() -> Callable[[Path], str]:
    from moa_lightning import open_screen

    return lambda path: f"{len(open_screen(path, platemap=path.with_name('map.csv'))):,} cells"


def write_store(path: Path, n_cells: int) -> None:
    from moa_lightning.screen.crops import Geometry, encode_crop
    from moa_lightning.screen.store import Store

    made = Store.create(path, Geometry(("DNA",), (4, 4), "uint8"))
    well = np.repeat(np.arange(len(WELLS)), 260)
    cells = pd.DataFrame({"well": np.array(WELLS)[well], "site": (np.arange(len(well)) % 9).astype(str)})
    frame = encode_crop(np.zeros((1, 4, 4), np.uint8))
    for number in range(-(-n_cells // len(cells))):
        with made.add_plate("", f"P{number}", str(number)) as writer:
            writer.add_frames([frame] * len(cells))
            writer.add_cells(cells.assign(plate=f"P{number}", y=1.0, x=1.0))
    pd.DataFrame({"well": WELLS, "compound": COMPOUNDS}).to_csv(path.with_name("map.csv"), index=False)


def child(job: str, path: str) -> None:
    run = globals()[job]()
    wall, cpu = time.perf_counter(), time.process_time()
    result = run(Path(path))
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    # Unlike getrusage, this peak is not inherited from the parent.
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line)
    print(json.dumps({"wall": wall, "cpu": cpu, "MB": int(peak.split()[1]) / 1024, "result": result}))


def timed(job: str, path: Path) -> dict[str, float]:
    command = [sys.executable, __file__, "--child", job, str(path)]
    with path.open("rb") if path.is_file() else io.BytesIO() as file:
        while file.read(2**24):  # both find the file in the system's cache
            pass
    found = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    print("  {:12} {wall:6.1f} s {cpu:6.1f} CPU-s {MB:6.0f} MB   {result}".format(job, **found), flush=True)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--stream", type=int)
    parser.add_argument("--store", type=int)
    parser.add_argument("--formats", nargs="+", default=["csv", "parquet"])
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        return child(*arguments.child)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["MOA_CACHE"] = folder
        if arguments.store:
            write_store(Path(folder, "cells.zarr"), arguments.store)
            timed("store", Path(folder, "cells.zarr"))
            return None
        sizes = (
            [(-(-arguments.stream // 384_000), 1000, 41)]
            if arguments.stream
            else [(16, 500, 41), (4, 50, 1500)]
        )
        for n_plates, per_well, n_features in sizes:
            for suffix in arguments.formats:
                path, per_well_here = (
                    Path(folder, f"cells.{suffix}"),
                    max(2, round(per_well * arguments.scale)),
                )
                write_cells(path, n_plates, per_well_here, n_features)
                cells = f"{n_plates * len(WELLS) * per_well_here:,} cells × {n_features} on {n_plates} plates"
                print(f"{cells}, {suffix}, {path.stat().st_size / 2**20:,.0f} MB", flush=True)
                if arguments.stream:
                    timed("stream", path)
                else:
                    we, they = timed("ours", path), timed("pycytominer", path)
                    speed, cpu, memory = (
                        they["wall"] / we["wall"],
                        they["cpu"] / we["cpu"],
                        we["MB"] / they["MB"],
                    )
                    print(f"  {speed:.1f}× as fast ({cpu:.1f}× by CPU) in {memory:.2f} of the memory")
                path.unlink()
    return None


if __name__ == "__main__":
    main()
