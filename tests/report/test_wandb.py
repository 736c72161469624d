"""W&B is only ever offline here. What it would send is read back from the run's file."""

import json
import runpy
import struct
import subprocess
import sys
from pathlib import Path

import pytest

BLOCK, HEADER = 32768, 7  # of a .wandb file, which is a LevelDB log


pytestmark = pytest.mark.usefixtures("offline")


class Logged:
    def __init__(self, out):
        from wandb.proto.wandb_internal_pb2 import Record

        (path,) = out.glob(".wandb/offline-run-*/*.wandb")
        content, at, pieces, records = path.read_bytes(), HEADER, b"", []
        while at < len(content):
            if BLOCK - at % BLOCK < HEADER:
                at += BLOCK - at % BLOCK
                continue
            _, size, kind = struct.unpack_from("<IHB", content, at)
            pieces, at = pieces + content[at + HEADER : at + HEADER + size], at + HEADER + size
            if kind in (1, 4):  # a whole record, or the last piece of one
                records, pieces = [*records, Record.FromString(pieces)], b""

        def of(kind):
            return [getattr(record, kind) for record in records if record.HasField(kind)]

        def values(items):
            return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}

        self.files, self.run, self.exit_code = path.with_name("files"), of("run")[0], of("exit")[0].exit_code
        self.config, self.history = (
            values(self.run.config.update),
            [values(row.item) for row in of("history")],
        )

    def table(self, key):
        table = json.loads((self.files / self.history[-1][f"{key}.path"]).read_text())
        return [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]


@pytest.fixture(scope="module")
def sweep(command, profiles, tmp_path_factory):
    out = tmp_path_factory.mktemp("wandb") / "my_sweep"
    command(
        "moa-train",
        "-m",
        "holdout=L1,L2",
        "model=linear",
        "logger=wandb",
        f"data.path={profiles}",
        f"out={out}",
    )
    return sorted(out.glob("[!.]*"))


def test_each_job_of_a_sweep_is_a_run_with_its_own_config_and_scores(sweep):
    runs = [Logged(folder) for folder in sweep]
    assert len({logged.run.run_id for logged in runs}) == 2
    for line, folder, logged in zip(["L1", "L2"], sweep, runs, strict=True):
        assert (logged.run.run_group, logged.run.display_name, logged.exit_code) == (
            "my_sweep",
            folder.name,
            0,
        )
        assert (logged.config["holdout"], logged.config["model"]["name"]) == (line, "linear")
        score = json.loads((folder / "metrics.json").read_text())["test"]["well"]
        assert logged.history[-1]["test/well/balanced_accuracy"] == score["balanced_accuracy"]
        assert [row["cell_line"] for row in logged.table("predictions/well")] == [line] * score["n"]
        counts = logged.table("confusion/well_table")
        right = sum(row["nPredictions"] for row in counts if row["Actual"] == row["Predicted"])
        assert right / score["n"] == pytest.approx(score["accuracy"])


def test_a_failed_job_is_a_failed_run_and_its_folder_can_be_used_again(command, profiles, tmp_path):
    arguments = ["model=nearest", f"data.path={profiles}", f"out={tmp_path}"]
    with pytest.raises(SystemExit):
        command("moa-train", "holdout=L9", "logger=wandb", *arguments)
    logged = Logged(tmp_path)
    assert (logged.exit_code, logged.config["holdout"]) == (1, "L9")
    command("moa-train", "holdout=L1", *arguments)
    assert (tmp_path / "report.html").exists()


def test_a_network_logs_an_estimators_names_and_its_cells(network, sweep):
    ours, theirs = Logged(network), Logged(sweep[0])
    assert {name for row in theirs.history for name in row} <= {name for row in ours.history for name in row}
    assert [row["epoch"] for row in ours.history if "fit/train_loss" in row] == [1, 2]
    pictures = ours.history[-1]["examples/wrong.filenames"]
    assert pictures and all((ours.files / name).is_file() for name in pictures)


def test_the_dashboard_asks_only_for_what_is_logged(network):
    pytest.importorskip("wandb_workspaces")
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "wandb_dashboard.py"))
    asked = set()
    for section in script["dashboard"]("team", "project").sections:
        for panel in section.panels:
            asked |= {name for field in ("metrics", "y", "media_keys") for name in getattr(panel, field, [])}
            asked |= {panel.table_name} if hasattr(panel, "table_name") else set()
            asked |= {panel.query["summaryTable"]["tableKey"]} if hasattr(panel, "query") else set()
    assert len(asked) == 12
    assert asked <= {name.partition(".")[0] for row in Logged(network).history for name in row}


def test_without_the_logger_neither_wandb_nor_torch_is_imported(trained):
    code = "import sys, moa_lightning.cli.train, moa_lightning.report.drawing; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"wandb", "torch"} & set(modules.split())
    assert not (trained / ".wandb").exists()
