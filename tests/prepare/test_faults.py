"""moa-prepare as a process: killed, out of disk, and side by side."""

import resource
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest

from moa_lightning import open_screen
from moa_lightning.screen.store import Store

PROCESS = [sys.executable, "-c", "from moa_lightning.cli.prepare import main; main()"]
PLATES = ["P1", "P2", "P3"]


@pytest.fixture(scope="module")
def job(tmp_path_factory, microscope):
    folder = tmp_path_factory.mktemp("export")
    for seed, name in enumerate(PLATES):
        microscope.plate(folder / name, [f"A0{n}" for n in range(1, 2 + 3 * seed)], seed)
    return [f"images={folder}", microscope.channels, "pixel_size=1.25"]


@pytest.fixture(scope="module")
def assert_finished(tmp_path_factory, job, command):
    """That a store is the same as that of an undisturbed job."""
    out = tmp_path_factory.mktemp("undisturbed")
    command("prepare", *job, f"out={out}")
    expected = open_screen(out)

    def check(path):
        screen, rows = open_screen(path), np.arange(len(expected))
        pd.testing.assert_frame_equal(screen.metadata, expected.metadata)
        np.testing.assert_array_equal(screen.crops.read(rows), expected.crops.read(rows))
        assert not list((path / ".work").glob("*/"))

    return check


def test_the_same_command_finishes_a_killed_job(tmp_path, job, command, assert_finished):
    out = tmp_path / "s.zarr"
    with subprocess.Popen([*PROCESS, *job, f"out={out}"]) as process:
        while process.poll() is None and not list(out.glob(".work/P2*/")):
            time.sleep(0.001)
        process.kill()
    finished = Store(out).plates()[0].folder / "zarr.json"
    written = finished.stat().st_mtime_ns
    assert process.returncode == -9
    command("prepare", *job, f"out={out}")
    assert finished.stat().st_mtime_ns == written
    assert_finished(out)


def test_a_full_disk_leaves_the_store_valid(tmp_path, job, command, assert_finished, capsys):
    out, limits = tmp_path / "s.zarr", resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, limits[1]))  # room for the first plate's shard only
    try:
        with pytest.raises(SystemExit):
            command("prepare", *job, f"out={out}")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "The disk is full" in capsys.readouterr().err
    assert set(open_screen(out).metadata["plate"]) == {"P1"}
    command("prepare", *job, f"out={out}")
    assert_finished(out)


def test_processes_add_different_plates_to_one_new_store(tmp_path, job, assert_finished):
    out = tmp_path / "s.zarr"
    processes = [
        subprocess.Popen([*PROCESS, *job, f"plate={some}", f"out={out}"]) for some in ("P2", "[P1,P3]")
    ]
    assert [process.wait() for process in processes] == [0, 0]
    assert_finished(out)


def test_a_plate_that_another_process_holds_is_left_to_it(tmp_path, job, command, assert_finished, capsys):
    out = tmp_path / "s.zarr"
    command("prepare", *job, "plate=P1", f"out={out}")
    with pytest.raises(SystemExit), Store(out).add_plate("", "P2", "theirs"):
        command("prepare", *job, f"out={out}")
    assert "Another process is still adding plate P2" in capsys.readouterr().err
    assert [plate.name for plate in Store(out).plates()] == ["P1", "P3"]
    command("prepare", *job, f"out={out}")
    assert_finished(out)


def test_a_sweep_over_plates_fills_one_store(tmp_path, job, command, assert_finished):
    command("prepare", "-m", *job, f"plate={','.join(PLATES)}", f"out={tmp_path / 's.zarr'}")
    assert_finished(tmp_path / "s.zarr")


def test_the_number_of_threads_does_not_change_the_store(
    tmp_path, job, command, assert_finished, monkeypatch
):
    monkeypatch.setattr("moa_lightning.prepare.plate_job.cpu_count", lambda: 7)
    command("prepare", *job, f"out={tmp_path / 's.zarr'}")
    assert_finished(tmp_path / "s.zarr")


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("plate=P4", "It has: P1, P2, P3"),
        ("crop=tile", "Did you mean tiles"),
        ("nuclei=DAN", "Did you mean DNA"),
        ("crop_size=2000", "at most 1024"),
        ("pattern=(?P<site>.)", "It needs well"),
        ("like=.", "neither a store nor"),
        ("centres=nowhere.csv", "centres=nowhere.csv is not in"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_nothing(tmp_path, job, command, capsys, argument, message):
    with pytest.raises(SystemExit):
        command("prepare", *job, argument, "out=s.zarr", cwd=tmp_path)
    assert message in capsys.readouterr().err
    assert not (tmp_path / "s.zarr").exists()
