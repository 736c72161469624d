import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from moa_lightning import compare_runs
from moa_lightning.report.paired import paired_difference


def test_the_guide_gives_the_papers_figures(compared, report):
    page = report(compared)
    assert page.figures >= {"figure_2a", "figure_2b", "figure_3a", "figure_3b", "figure_4", "transfer"}
    assert {"loco_cellline_scores", "loco_cellline_differences"} <= page.figures
    assert "test wells that they share" in page.headline


def test_scores_are_the_runs_own(compared):
    scores = pd.read_csv(compared / "scores.csv")
    for row in scores.itertuples():
        own = json.loads(Path(row.run, "metrics.json").read_text())["folds"][row.holdout]["test"]["well"]
        assert (row.n, row.accuracy, row.balanced_accuracy) == pytest.approx(
            (own["n"], own["accuracy"], own["balanced_accuracy"])
        )
    added = scores["added_lines"][scores["experiment"] == "cumulative"]
    assert sorted(added) == ["MCF7", "MCF7 + T47D", "T47D"]


def test_a_paired_difference_is_that_of_the_scores_where_all_wells_are_shared(compared):
    scores = pd.read_csv(compared / "scores.csv").set_index(["experiment", "holdout", "model"])[
        "balanced_accuracy"
    ]
    rows = pd.read_csv(compared / "differences.csv").query("holdout != 'pooled'")
    assert len(rows) == 6 and rows["difference"].abs().max() > 0
    for row in rows.itertuples():
        ours, theirs = (scores[row.experiment, row.holdout, model] for model in (row.model, row.against))
        assert row.difference == pytest.approx(ours - theirs)


def test_only_shared_wells_are_paired_and_settings_tell_models_apart(trained, tmp_path):
    for name in ("a", "b", "unfinished"):
        shutil.copytree(trained, tmp_path / "runs" / name)
    (tmp_path / "runs/unfinished/metrics.json").unlink()
    config, path = tmp_path / "runs/b/config.yaml", tmp_path / "runs/b/predictions/well.csv"
    config.write_text(config.read_text().replace("val_fraction: 0.1", "val_fraction: 0.2"))
    wells = pd.read_csv(path, dtype=str, keep_default_na=False)
    wells = wells[wells["label"] == wells["predicted"]][:30]
    wells.assign(predicted="wrong").to_csv(path, index=False)

    found = compare_runs(tmp_path / "runs", tmp_path / "out")
    (row,) = found.differences.to_dict("records")
    assert (row["model"], row["against"]) == (
        "linear (split.val_fraction=0.1)",
        "linear (split.val_fraction=0.2)",
    )
    assert (row["shared"], row["difference"]) == (30, 1) and row["low"] < 1
    assert found.warnings == ["Unfinished, and left out: unfinished."]


def test_the_interval_matches_a_plain_bootstrap():
    random = np.random.default_rng(0)
    classes, gain = random.choice(3, 200, p=[0.7, 0.2, 0.1]), random.choice([-1, 0, 0.5, 1], 200)

    def balanced(rows):
        return np.mean([gain[rows][classes[rows] == name].mean() for name in range(3)])

    plain = np.quantile([balanced(random.integers(200, size=200)) for _ in range(2000)], [0.025, 0.975])
    difference, *interval = paired_difference(gain, classes)
    assert difference == pytest.approx(balanced(np.arange(200)))
    assert interval == pytest.approx(plain, abs=0.02)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "Give runs="), (["runs=absent"], "is not a folder"), (["runs=."], "no finished run")],
)
def test_mistakes_get_one_line(command, tmp_path, capsys, arguments, message):
    with pytest.raises(SystemExit):
        command("moa-report", *arguments, cwd=tmp_path)
    assert message in capsys.readouterr().err
