"""Measuring a store: cells a CPU-second, and the share of the time that is spent inside cp_measure.

The baseline measures the same features with the same code, one crop to a call. Stores: a small simulated
panel (5 channels, 48 pixels) and, with MOA_TEST_DATA, the crops of BBBC021 (3 channels, 68 pixels). Each is
measured in this process, on one core, after cp_measure has been compiled.
"""

import cProfile
import os
import pstats
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import parallel_config

from moa_lightning import open_screen
from moa_lightning.prepare.measure import measured
from moa_lightning.prepare.measure_crops import measure_crops
from moa_lightning.prepare.simulate import Panel, simulated_store
from moa_lightning.screen.crops import Geometry
from moa_lightning.screen.store import Store

BASELINE_CELLS = 100


def bbbc021_store(data: Path, path: Path) -> Path:
    with np.load(data / "bbbc021_cells" / "crops.npz") as saved:
        crops = np.ascontiguousarray(np.moveaxis(saved[saved.files[0]], -1, 1))
    store = Store.create(path, Geometry(("DNA", "actin", "tubulin"), crops.shape[2:], "uint16", nuclei="DNA"))
    with store.add_plate("", "all", "all") as writer:
        writer.append(crops, pd.DataFrame({"plate": "all", "well": "A01", "compound": ["any"] * len(crops)}))
    return path


def shares(profile: cProfile.Profile) -> dict[str, float]:
    """Of the whole time: what our modules spend in calls to cp_measure, to segment and to the store."""
    stats = pstats.Stats(profile)
    parts = {"cp_measure": "/cp_measure/", "segmenting": "/segment.py", "reading crops": "/screen/crops.py"}
    found = dict.fromkeys(parts, 0.0)
    for (file, _, _), (*_, callers) in stats.stats.items():
        for name, mark in parts.items():
            calls = [spent for (caller, _, _), (*_, spent) in callers.items() if "/prepare/measure" in caller]
            found[name] += sum(calls) / stats.total_tt if mark in file else 0
    return found | {"the rest": 1 - sum(found.values())}


def report(name: str, store: Path, folder: str) -> None:
    screen = open_screen(store)
    geometry, sample = screen.crops.geometry, screen.crops.read(np.arange(BASELINE_CELLS))
    measure_crops(sample[:2], geometry.channels, geometry.nuclei)
    start = time.process_time()
    for crop in sample:
        measure_crops(crop[None], geometry.channels, geometry.nuclei)
    baseline = BASELINE_CELLS / (time.process_time() - start)

    os.environ["MOA_CACHE"] = tempfile.mkdtemp(dir=folder)
    start = time.process_time()
    n_features = measured(screen).features.shape[1]
    speed = len(screen) / (time.process_time() - start)
    start = time.process_time()
    measured(screen)
    cached = time.process_time() - start

    os.environ["MOA_CACHE"] = tempfile.mkdtemp(dir=folder)
    (profile := cProfile.Profile(time.process_time)).runcall(measured, screen.take(np.arange(400)))
    print(f"{name}: {len(screen):,} cells, {n_features} features")
    print(f"  {speed:.0f} cells a CPU-second; one crop to a call {baseline:.0f} ({speed / baseline:.1f}×)")
    print("  " + ", ".join(f"{part} {share:.0%}" for part, share in shares(profile).items()))
    print(f"  from the cache: {cached:.2f} s", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, parallel_config("sequential"):
        os.environ["MOA_CACHE"] = folder
        report("simulated panel", simulated_store(Panel(plates=1, sites=1, cells=3)), folder)
        if data := os.environ.get("MOA_TEST_DATA"):
            report("bbbc021_cells", bbbc021_store(Path(data), Path(folder, "bbbc021.zarr")), folder)


if __name__ == "__main__":
    main()
