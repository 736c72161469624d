"""The network's speed beside plain PyTorch code, on real cells. It uses a GPU where there is one.

MOA_TEST_DATA=... python scripts/bench_network.py [NAME ...]

The names are feed, epoch, accuracy, predict, predict_more, precision and transfer.
"""

import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import timm
import torch
from bench_store import real_crops
from skimage.transform import resize
from torch.nn import functional

from moa_lightning import Screen, import_crops, make_model, open_screen, train
from moa_lightning.models.interface import Fitting, Transfer
from moa_lightning.models.network.batches import Batches
from moa_lightning.models.network.hardware import Hardware
from moa_lightning.models.saving import load_model
from moa_lightning.screen.crops import Geometry
from moa_lightning.screen.store import Store, read_stores

HARDWARE = Hardware()
DEVICE = HARDWARE.device


def seconds(work: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    start = clock()
    work()
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return clock() - start


def feed(screen: Screen, scratch: Path) -> None:
    """The host's work for each cell: the store's loader, and the paper's file per cell resized to 244."""
    speeds = {}
    for size in (300, 96):
        crops = real_crops(384, size)
        store = Store.create(scratch / f"{size}.zarr", Geometry(tuple("ABCDE"), (size, size), "uint16"))
        with store.add_plate("", "plate", "") as writer:
            writer.append(crops, pd.DataFrame({"well": ["A01"] * len(crops)}))
        batches = Batches(read_stores([store])[1], np.zeros((len(crops), 6), np.float32))
        rows = np.concatenate([np.random.default_rng(epoch).permutation(len(crops)) for epoch in range(4)])
        loader = batches.in_order(rows, 32, Hardware("cpu"))
        speeds[size] = len(rows) / seconds(lambda own=loader: sum(1 for _ in own), time.process_time)
    files = [scratch / f"{number}.npy" for number in range(96)]
    for file, crop in zip(files, real_crops(len(files), 300), strict=True):
        np.save(file, crop.transpose(1, 2, 0))

    def plain() -> None:
        for file in files:
            torch.from_numpy(resize(np.load(file), (244, 244)).transpose(2, 0, 1)).float()

    paper = len(files) / seconds(plain, time.process_time)
    print(f"feed, cells a CPU-second: 300 px {speeds[300]:,.0f}, the paper's way {paper:,.0f}", end=" ")
    print(f"({speeds[300] / paper:.0f}x); 96 px {speeds[96]:,.0f}")


def plain_steps(
    network: torch.nn.Module, inputs: list[torch.Tensor], steps: int, optimiser: Any, mixed: bool
) -> float:
    """Seconds for some steps on tensors that are already on the device."""
    classes = torch.randint(12, (len(inputs[0]),), device=DEVICE)

    def run(count: int) -> None:
        for _ in range(count):
            with torch.autocast(
                DEVICE.type, HARDWARE.dtype, enabled=mixed and HARDWARE.dtype != torch.float32
            ):
                loss = functional.cross_entropy(network(*inputs), classes)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()

    run(3)
    return seconds(lambda: run(steps))


class Curve(list[dict[str, float]]):
    def log(self, values: dict[str, float], step: int) -> None:
        self.append(values)


def fitted(screen: Screen, scratch: Path) -> Path:
    if not (scratch / "run" / "metrics.json").exists():
        train(screen, scratch / "run", "within_cellline", trainer={"max_epochs": 4})
    return scratch / "run"


def epoch(screen: Screen, scratch: Path) -> None:
    """Whole epochs of a run, with reading, augmentation and validation."""
    curves = pd.read_csv(fitted(screen, scratch) / "curves.csv")[1:]
    ours = curves["cells"].sum() / curves["seconds"].sum()
    network = load_model(scratch / "run")[0].classifier.train().to(DEVICE, memory_format=torch.channels_last)
    inputs = [
        torch.randn(32, 3, 96, 96).to(DEVICE, memory_format=torch.channels_last),
        torch.randn(32, 3).to(DEVICE),
    ]
    resident = (
        32 * 60 / plain_steps(network, inputs, 60, torch.optim.AdamW(network.parameters(), fused=True), True)
    )
    print(f"epoch, cells a second: {ours:,.0f}, on resident tensors {resident:,.0f} ({ours / resident:.0%})")


def accuracy(screen: Screen, scratch: Path) -> None:
    """The paper's 20 epochs, beside ours cut short."""

    def run(name: str, model: Any) -> tuple[float, float]:
        metrics = train(screen, scratch / name, "within_cellline", model=model).metrics
        return metrics["test"]["cell"]["balanced_accuracy"], metrics["folds"]["MCF7"]["fit_seconds"]

    goal, slow = run("paper", "resnet18_paper")
    for name, settings in [
        (
            "the paper's cells, 1 epoch, 1 view, 48 pixels",
            {"balance": "once", "epochs": 1, "views": 1, "size": 48},
        ),
        ("the paper's cells, 1 epoch, 1 view", {"balance": "once", "epochs": 1, "views": 1}),
    ]:
        score, fast = run(name, make_model(skip_inactive=False, **settings))
        print(
            f"accuracy: {score:.2f} in {fast:.1f} s ({name}), the paper's {goal:.2f} in {slow:.1f} s", end=" "
        )
        print(f"({fast / slow:.2f} of its time)")


PLAIN_PREDICTION = """
import sys, numpy as np, timm, torch
device = "cuda" if torch.cuda.is_available() else "cpu"
crops = torch.from_numpy(np.load(sys.argv[1]).astype("float32"))
nets = [
    timm.create_model("resnet18", in_chans=n, features_only=True, out_indices=(1, 2, 3)).eval().to(device)
    for n in (3, 1)
]
with torch.no_grad():
    for batch in crops.split(32):
        batch = torch.nn.functional.interpolate(batch.to(device).sqrt(), 96, mode="bilinear")
        for view in (batch, batch.flip(3).rot90(1, (2, 3))):
            for net, images in zip(nets, (view, view.reshape(-1, 1, 96, 96))):
                torch.cat([stage.mean((2, 3)) for stage in net(images)], 1).cpu()
"""


def predict(screen: Screen, scratch: Path, copies: int = 1) -> None:
    """The whole command, calls and report included, beside a script that only makes the same passes."""
    run, rows = fitted(screen, scratch), np.tile(np.arange(len(screen)), copies)
    crops, cells, store = (scratch / f"new{copies}.{suffix}" for suffix in ("npy", "csv", "zarr"))
    np.save(crops, screen.crops.read(rows))
    screen.metadata.iloc[rows].to_csv(cells, index=False)
    import_crops(crops, cells, store, channels=screen.geometry.channels)
    command = [
        Path(sys.executable).with_name("moa-predict"),
        f"run={run}",
        f"data.path={store}",
        f"out={store}-calls",
    ]
    ours, plain = (
        seconds(lambda own=line: subprocess.run(own, check=True, capture_output=True))
        for line in (command, [sys.executable, "-c", PLAIN_PREDICTION, crops])
    )
    print(f"predict, {len(rows):,} cells: {ours:.1f} s, a plain loop {plain:.1f} s ({plain / ours:.1f}x)")


def predict_more(screen: Screen, scratch: Path) -> None:
    predict(screen, scratch, copies=3)


def precision(screen: Screen, scratch: Path) -> None:
    run, rows = fitted(screen, scratch), np.arange(len(screen))
    logits = []
    for name in ("auto", 32):
        model = load_model(run)[0]
        model.use({"precision": name})
        logits.append(model.predict(screen, rows[::4]).logits)
    same = (logits[0].argmax(axis=1) == logits[1].argmax(axis=1)).mean()
    print(f"precision, {HARDWARE.precision_name} against 32-true: the same class for {same:.1%} of cells")


def transfer(screen: Screen, scratch: Path) -> None:
    """Tuning the last stage, beside a plain loop that clears requires_grad on the same layers."""
    model, curve = load_model(fitted(screen, scratch))[0], Curve()
    part = np.where(screen.is_control, "reference", "tune")
    deepcopy(model).tune(screen, part, Fitting(tracker=curve, transfer=Transfer(epochs=3)))
    ours = sum(epoch["cells"] for epoch in curve[1:]) / sum(epoch["seconds"] for epoch in curve[1:])
    network = timm.create_model("resnet18")
    network.layer4, network.fc = torch.nn.Identity(), torch.nn.Linear(256, 12)
    for name, weight in network.to(DEVICE).named_parameters():
        weight.requires_grad = name.startswith(("layer3", "fc"))
    optimiser = torch.optim.Adam([weight for weight in network.parameters() if weight.requires_grad], 1e-4)
    plain = 32 * 40 / plain_steps(network, [torch.randn(32, 3, 96, 96).to(DEVICE)], 40, optimiser, False)
    print(f"transfer, cells a second: {ours:,.0f}, a plain loop {plain:,.0f} ({ours / plain:.1f}x)")


def main() -> None:
    benchmarks = {
        work.__name__: work for work in (feed, epoch, accuracy, predict, predict_more, precision, transfer)
    }
    logging.disable(logging.WARNING)
    cells = Path(os.environ["MOA_TEST_DATA"], "bbbc021_cells")
    print(f"{DEVICE.type}, {HARDWARE.precision_name}, {torch.get_num_threads()} threads")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        import_crops(
            cells / "crops.npz", cells / "cells.csv", scratch / "b.zarr", channels=["DNA", "actin", "tubulin"]
        )
        for name in sys.argv[1:] or benchmarks:
            benchmarks[name](open_screen(scratch / "b.zarr"), scratch)


if __name__ == "__main__":
    main()
