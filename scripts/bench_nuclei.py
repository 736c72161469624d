"""Nucleus detection on dsb2018_nuclei, beside scikit-image's blob_dog as Warchal et al. used it.

A centre inside a nucleus that no other centre has claimed is a hit. F1 is over all nuclei of all images.
The detector's settings were chosen on these images, so its F1 is a development score.

    MOA_TEST_DATA=... python scripts/bench_nuclei.py
"""

import argparse
import os
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from skimage.feature import blob_dog

from moa_lightning.prepare.nuclei import find_nuclei
from moa_lightning.prepare.reading import read_image

METHODS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "find_nuclei": lambda image: find_nuclei(image).centres,
    "blob_dog": lambda image: blob_dog(image, threshold=0.1)[:, :2],
}


def count(centres: np.ndarray, labels: np.ndarray) -> tuple[int, int, int]:
    """Hits, centres and true nuclei."""
    y, x = np.rint(centres).astype(int).T
    return np.count_nonzero(np.unique(labels[y, x])), len(centres), np.count_nonzero(np.unique(labels))


def f1(counts: np.ndarray) -> float:
    hits, found, true = counts.sum(axis=0)
    return 2 * hits / (found + true)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=136)
    folder = Path(os.environ["MOA_TEST_DATA"], "dsb2018_nuclei")
    paths = sorted((folder / "images").iterdir())[: parser.parse_args().images]
    images = [read_image(path) for path in paths]
    labels = [read_image(folder / "labels" / path.name) for path in paths]
    cv2.setNumThreads(1)
    seconds = {}
    for name, method in METHODS.items():
        start = time.process_time()
        found = [method(image) for image in images]
        seconds[name] = time.process_time() - start
        counts = np.array([count(*pair) for pair in zip(found, labels, strict=True)])
        hits, centres, true = counts.sum(axis=0)
        print(
            f"{name:12} F1 {f1(counts):.3f} (even images {f1(counts[::2]):.3f}, odd {f1(counts[1::2]):.3f})  "
            f"precision {hits / centres:.3f}  recall {hits / true:.3f}  {seconds[name]:.2f} CPU-s"
        )
    print(f"{len(images)} images; {seconds['blob_dog'] / seconds['find_nuclei']:.0f}x blob_dog's speed")


if __name__ == "__main__":
    main()
