"""moa-prepare on 2160×2160 five-channel fields, beside a plain script that follows Warchal et al.

The fields are those of cpjump1_fields at twice their size, with fresh shot noise, LZW-compressed as an Opera
Phenix writes them. The plain script reads a field, runs blob_dog and saves a 300×300 .npy for each cell.
Each contender is a process of its own, is timed from its start, and uses all cores.

    MOA_TEST_DATA=... python scripts/bench_prepare.py [--fields 96]
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import tifffile

CORES = len(os.sched_getaffinity(0))
MOA_PREPARE = [sys.executable, "-c", "from moa_lightning.cli.prepare import main; main()"]


def write_fields(folder: Path, count: int) -> None:
    """Four distinct fields, linked under as many wells as are asked for."""
    import cv2

    rng = np.random.default_rng(0)
    sources = sorted(Path(os.environ["MOA_TEST_DATA"], "cpjump1_fields", "Images").iterdir())
    for number in range(count):
        for channel in range(5):
            path = folder / f"r{number // 24 + 1:02}c{number % 24 + 1:02}f01p01-ch{channel + 1}sk1fk1fl1.tiff"
            if number >= 4:
                path.hardlink_to(folder / f"r01c{number % 4 + 1:02}{path.name[6:]}")
                continue
            small = np.rot90(tifffile.imread(sources[number % 2 * 5 + channel]), number // 2)
            large = cv2.resize(small.astype(np.float32), (2160, 2160))
            noisy = large + np.sqrt(large) * rng.standard_normal(large.shape, np.float32)
            tifffile.imwrite(
                path, noisy.clip(0, 65535).astype(np.uint16), compression="lzw", rowsperstrip=2160
            )


def channels(first: Path) -> list[Path]:
    return [first.with_name(first.name.replace("ch1", f"ch{number}")) for number in range(1, 6)]


def decode_only(first: Path) -> None:
    """With OpenCV, the fastest of it, tifffile and imagecodecs on these files."""
    import cv2

    for path in channels(first):
        cv2.imread(str(path), cv2.IMREAD_UNCHANGED)


def paper(first: Path) -> None:
    from skimage.feature import blob_dog

    field = np.stack([tifffile.imread(path, maxworkers=1) for path in channels(first)])
    for number, (y, x, _) in enumerate(blob_dog(field[4], threshold=0.1)):
        top, left = np.clip([int(y) - 150, int(x) - 150], 0, 2160 - 300)
        np.save(
            first.parents[1] / "npy" / f"{first.stem}-{number}", field[:, top : top + 300, left : left + 300]
        )


def timed(command: list[str]) -> tuple[float, float]:
    """Seconds on the clock, and CPU-seconds."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - start, sum(after[:2]) - sum(before[:2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fields", type=int, default=24)
    parser.add_argument("--only", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.only:
        work = {"paper": paper, "decode": decode_only}[arguments.only[0]]
        with ProcessPoolExecutor(CORES) as pool:
            list(pool.map(work, sorted(Path(arguments.only[1]).glob("*ch1*"))))
        return

    from moa_lightning.screen.store import Store

    with tempfile.TemporaryDirectory() as scratch:
        images, npy, out = (Path(scratch, name) for name in ("plate", "npy", "out.zarr"))
        images.mkdir()
        npy.mkdir()
        write_fields(images, arguments.fields)
        keys = [
            f"images={images}",
            "channels={DNA:5,ER:4,RNA:3,AGP:2,Mito:1}",
            "pixel_size=0.299",
            f"out={out}",
        ]
        seconds = {
            "moa-prepare": timed([*MOA_PREPARE, *keys]),
            "plain script": timed([sys.executable, __file__, "--only", "paper", str(images)]),
            "decoding alone": timed([sys.executable, __file__, "--only", "decode", str(images)]),
        }
        ours, theirs = Store(out).plates()[0].n_cells, len(list(npy.iterdir()))
    print(
        f"{arguments.fields} fields on {CORES} core(s); moa-prepare cut {ours:,} cells, the script {theirs:,}"
    )
    for name, (clock, cpu) in seconds.items():
        print(f"{name:15} {clock:7.2f} s {cpu:7.2f} CPU-s")
    ours, plain, decoding = (clock for clock, _ in seconds.values())
    print(f"{plain / ours:.1f}x the plain script's speed; {ours / decoding:.2f}x the time of decoding alone")


if __name__ == "__main__":
    main()
