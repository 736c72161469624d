"""Shuffled batch reads of 5×128×128 uint16 crops: the store, beside plain Zarr and HDF5 Datasets.

The crops are cut around the nuclei of cpjump1_fields. All three read from the page cache, on one thread.

    MOA_TEST_DATA=... python scripts/bench_store.py
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import tifffile
import zarr

from moa_lightning.prepare.nuclei import find_nuclei
from moa_lightning.screen.crops import Geometry
from moa_lightning.screen.store import Store, read_stores

SIZE, BATCH, PLATES = 128, 64, 16


def real_crops(count: int, size: int = SIZE) -> np.ndarray:
    paths = sorted(Path(os.environ["MOA_TEST_DATA"], "cpjump1_fields", "Images").iterdir())
    fields = np.stack([tifffile.imread(path) for path in paths]).reshape(2, 5, 1080, 1080)
    nuclei = [(field, centre) for field in fields for centre in find_nuclei(field[4]).centres]
    rng = np.random.default_rng(0)
    crops = np.empty((count, 5, size, size), np.uint16)
    for number, crop in enumerate(crops):
        field, centre = nuclei[number % len(nuclei)]
        top, left = np.clip(centre - size // 2 + rng.integers(-8, 9, 2), 0, 1080 - size).astype(int)
        crop[:] = field[:, top : top + size, left : left + size]
    return crops


def cells_per_cpu_second(read: Callable[[np.ndarray], np.ndarray], crops: np.ndarray) -> float:
    """The best of three shuffled epochs."""
    rng, best = np.random.default_rng(0), np.inf
    for _ in range(3):
        batches = np.array_split(rng.permutation(len(crops)), len(crops) // BATCH)
        start = time.process_time()
        for rows in batches:
            batch = read(rows)
        best = min(best, time.process_time() - start)
        np.testing.assert_array_equal(batch, crops[rows])
    return len(crops) / best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=2048)
    crops = real_crops(parser.parse_args().cells)
    with tempfile.TemporaryDirectory() as scratch:
        store = Store.create(Path(scratch, "store.zarr"), Geometry(tuple("ABCDE"), (SIZE, SIZE), "uint16"))
        for number, part in enumerate(np.array_split(crops, PLATES)):
            with store.add_plate("", f"{number:02}", "") as writer:
                writer.append(part, pd.DataFrame({"well": ["A01"] * len(part)}))
        chunk = (1, *crops.shape[1:])
        plain = zarr.create_array(Path(scratch, "plain.zarr"), data=crops, chunks=chunk)
        with h5py.File(Path(scratch, "plain.h5"), "w") as file:
            file.create_dataset("crops", data=crops, chunks=chunk, compression="lzf")
        with h5py.File(Path(scratch, "plain.h5")) as file:
            hdf5 = file["crops"]
            readers = {
                "store": read_stores([store])[1].read,
                "zarr, item by item": lambda rows: np.stack([plain[row] for row in rows.tolist()]),
                "HDF5 (lzf), item by item": lambda rows: np.stack([hdf5[row] for row in rows.tolist()]),
            }
            speeds = {name: cells_per_cpu_second(read, crops) for name, read in readers.items()}
        share = sum(sum(plate.shard_bytes) for plate in store.plates()) / crops.nbytes
    for name, speed in speeds.items():
        print(f"{name:25} {speed:8,.0f} cells a CPU-second; the store is {speeds['store'] / speed:.1f}x")
    print(f"The store takes {share:.2f} of the raw size.")


if __name__ == "__main__":
    main()
