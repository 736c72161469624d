"""Real processes: two gloo ranks on loopback, and jobs that are killed."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest

TRAIN = [sys.executable, str(Path(__file__).parents[2] / "train.py")]
ONE_THREAD = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}


@pytest.fixture
def start(tiny_keys, panel):
    started = []

    def run(*keys, epochs=1, **env):
        keys = [*keys, *tiny_keys["panel"], *tiny_keys["network"][:-1], f"trainer.max_epochs={epochs}"]
        keys += ["experiment=within_cellline", "holdout=KPL4", "trainer.accelerator=cpu"]
        options = {"env": os.environ | ONE_THREAD | env, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen([*TRAIN, *keys], **options))
        return started[-1]

    yield run
    for process in started:
        process.kill()


def finish(process):
    error = process.communicate(timeout=300)[1]
    assert process.returncode == 0, error


def wait_for_checkpoint(process, out):
    while not list(out.glob("checkpoints/*/last.ckpt")):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.02)


def test_a_sweep_on_two_ranks_makes_two_folders_and_counts_each_cell_once(start, panel, tmp_path):
    finish(start("-m", "seed=1,2", "trainer=ddp", "trainer.devices=2", f"out={tmp_path}"))
    runs = sorted(tmp_path.glob("[!.]*"))
    assert len(runs) == 2
    for run in runs:
        tested = pd.read_csv(run / "split.csv", dtype=str).query("part == 'test'")
        expected = len(panel.metadata.astype(str).merge(tested))
        assert json.loads((run / "metrics.json").read_text())["test"]["cell"]["n"] == expected
        assert len(pd.read_csv(run / "curves.csv")) == 1


def test_two_nodes_train_one_model(start, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    keys = ["trainer=ddp", "trainer.num_nodes=2", f"out={tmp_path}"]
    for node in [start(*keys, NODE_RANK=str(rank), **address) for rank in (0, 1)]:
        finish(node)
    assert (tmp_path / "log.txt").read_text().count("Fold 1 of 1") == 1
    assert (tmp_path / "metrics.json").exists()


def test_a_lost_rank_ends_the_job_with_advice(start, tmp_path):
    process = start("trainer=ddp", "trainer.devices=2", f"out={tmp_path}", epochs=10_000)
    wait_for_checkpoint(process, tmp_path)
    ranks = [
        child for child in psutil.Process(process.pid).children() if "spawn_main" in " ".join(child.cmdline())
    ]
    ranks[-1].kill()
    error = process.communicate(timeout=120)[1]
    assert process.returncode == 1 and "Error: " in error and "goes on from the last checkpoint" in error
    assert not psutil.wait_procs(ranks, timeout=10)[1]


def test_a_job_that_loses_a_worker_says_so_and_goes_on_when_given_again(start, tmp_path):
    process = start("trainer.workers=1", f"out={tmp_path}", epochs=60)
    wait_for_checkpoint(process, tmp_path)
    for child in psutil.Process(process.pid).children():
        if "resource_tracker" not in " ".join(child.cmdline()):
            child.kill()
    assert "loader worker" in process.communicate(timeout=120)[1].splitlines()[-1]

    finish(start(f"out={tmp_path}", epochs=60))
    assert "Going on from" in (tmp_path / "log.txt").read_text()
    assert pd.read_csv(tmp_path / "curves.csv")["epoch"].tolist() == list(range(1, 61))
