import json
import subprocess
import sys

import pytest
import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

from moa_lightning.cli.overrides import rewrite


@pytest.fixture
def quick(command, tiny_keys, panel):
    return lambda *keys: command("moa-train", *tiny_keys["panel"], *tiny_keys["network"], *keys)


def test_the_front_door_writes_the_contracts_files_and_keeps_them_from_another_job(quick, tmp_path, capsys):
    quick("experiment=loco_cellline", "holdout=KPL4", "augment=blur_noise", f"out={tmp_path}")
    printed = capsys.readouterr().out
    assert all(word in printed for word in ("SIMULATED", "chance", "metadata"))
    assert printed.strip().endswith("report.html")
    files = [
        "metrics.json",
        "split.csv",
        "model/model.json",
        "report.html",
        "config.yaml",
        "versions.json",
        "log.txt",
    ]
    files += [
        "curves.csv",
        "predictions/cell.parquet",
        *(f"predictions/{level}.csv" for level in ("image", "well", "treatment")),
    ]
    assert [name for name in files if not (tmp_path / name).is_file()] == []

    before = (tmp_path / "metrics.json").read_bytes()
    with pytest.raises(SystemExit):
        quick("holdout=MCF7", f"out={tmp_path}")
    assert "holds another job" in capsys.readouterr().err
    quick("experiment=loco_cellline", "holdout=KPL4", "augment=blur_noise", f"out={tmp_path}")
    assert "Epoch" not in capsys.readouterr().out
    assert (tmp_path / "metrics.json").read_bytes() == before


def test_the_paper_model_sees_nothing_of_the_test(quick, tmp_path):
    quick("experiment=within_cellline", "holdout=KPL4", "model=resnet18_paper", f"out={tmp_path}")
    assert json.loads((tmp_path / "metrics.json").read_text())["saw_of_test"] == "nothing"
    assert yaml.safe_load((tmp_path / "config.yaml").read_text())["augment"]["rotate"] == "right_angles"


def test_a_mistake_that_shows_after_the_split_can_be_mended_in_the_same_folder(quick, tmp_path):
    keys = ["experiment=within_cellline", "holdout=KPL4", f"out={tmp_path}"]
    with pytest.raises(SystemExit):
        quick(*keys, "model.backbone=resnet81")
    assert (tmp_path / "split.csv").exists()
    quick(*keys)
    assert (tmp_path / "metrics.json").exists()


def test_a_job_file_holds_the_same_keys(quick, tmp_path):
    (tmp_path / "job.yaml").write_text(
        "experiment: within_cellline\nholdout: mcf7\nsplit:\n  val_fraction: 0\n"
    )
    quick(f"job={tmp_path / 'job.yaml'}", f"out={tmp_path / 'run'}")
    assert list(json.loads((tmp_path / "run/metrics.json").read_text())["folds"]) == ["MCF7"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["holdout=KPL5"], "Did you mean KPL4?"),
        (["holdot=KPL4"], "Did you mean holdout?"),
        (["experiment=loco"], "loco_cellline"),
        (["data.path=nowhere.zarr"], "data.path=nowhere.zarr"),
        (["holdout=KPL4", "data.label=pathway"], "moa"),
        (["holdout=KPL4", "holdout=MCF7"], "given twice"),
        (["holdout=KPL4", "model.batch_size=many"], "model.batch_size=many"),
        (["holdout=KPL4", "model.backbone=resnet81"], "not a model of timm"),
        (["holdout=KPL4", "trainer.precision=8"], "bf16-mixed"),
        (["holdout=KPL4", "+trainer.colour=red"], "colour"),
        (["holdout=KPL4", "split.group_by=row"], "plate"),
        (["holdout=KPL4", "shuffle_labels=no"], "true or false"),
    ],
)
def test_a_mistake_ends_in_one_line(quick, tmp_path, capsys, keys, message):
    with pytest.raises(SystemExit) as stop:
        quick(*keys, f"out={tmp_path}")
    error = capsys.readouterr().err
    assert stop.value.code == 1 and error.count("\n") == 1 and message in error


@given(
    st.sampled_from(["231", "1E10", "0012", "TGF-β", "~/Müller/p[1].txt", "${x}"])
    | st.text("aβ1 =:*'\\(),$", min_size=1)
)
def test_names_reach_the_job_as_typed(name):
    name = f"{name}." if name[0] == "'" else name  # a value in quotes is unquoted
    (rendered,) = rewrite([f"holdout={name}"], ["holdout"])[1]["holdout"]
    value = OverridesParser.create().parse_override(f"holdout={rendered}").value()
    assert OmegaConf.create({"holdout": value}).holdout == name


def test_help_and_a_table_job_import_no_torch(real_data, tmp_path):
    data = real_data / "bbbc021_wells"
    script = """
import sys
from moa_lightning.cli.train import main
assert "pandas" not in sys.modules
main()
assert not {"torch", "wandb"} & set(sys.modules)
"""
    keys = [
        "experiment=nsc",
        f"data.path={data / 'profiles.csv.gz'}",
        f"data.platemap={data / 'platemap.csv'}",
    ]
    subprocess.run([sys.executable, "-c", script, *keys, f"out={tmp_path}"], check=True)
    scores = json.loads((tmp_path / "metrics.json").read_text())["test"]["treatment"]
    assert scores["n"] == 103 and scores["accuracy"] >= 94 / 103
