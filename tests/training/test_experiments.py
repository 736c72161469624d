import json
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

from moa_lightning import Design, Split, UserError, make_model, predict, train, write_report
from moa_lightning.models.saving import load_model
from moa_lightning.screen.aggregate import aggregate
from moa_lightning.training import labels

TRAINER = {"max_epochs": 1}
EXPERIMENTS = {
    "within_cellline": "KPL4",
    "loco_cellline": "KPL4",
    "loco_compound": "emetine",
    "locaclo": ["KPL4", "emetine"],
    "transfer": "KPL4",
    "cumulative": "KPL4",
    "final": None,
}


def network(**settings):
    return make_model("resnet18", **{"pretrained": False, "size": 32, "stages": 1, "views": 1} | settings)


def trees():
    return make_model("gbt", classifier=make_model("gbt").recipe.classifier | {"max_iter": 3})


@pytest.fixture(scope="module")
def three_lines(panel):
    """With a few plain features, which spares these tests the measuring."""
    screen = panel.take(panel.metadata["cell_line"].isin(["KPL4", "MCF7", "T47D"]).to_numpy())
    pixels = np.log(screen.crops.read(np.arange(len(screen))).clip(1))
    columns = [
        pixels.mean((2, 3)),
        pixels.std((2, 3)),
        pixels.max((2, 3)),
        pixels[..., 9:15, 9:15].mean((2, 3)),
    ]
    return replace(screen, features=pd.DataFrame(np.hstack(columns), dtype="float32").add_prefix("f"))


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_a_network_and_trees_run_every_experiment_on_one_split(three_lines, tmp_path, experiment):
    split = Split(extra_lines=("MCF7",))
    for name, model in [("network", network()), ("trees", trees())]:
        result = train(
            three_lines,
            tmp_path / name,
            experiment,
            EXPERIMENTS[experiment],
            model,
            split=split,
            trainer=TRAINER,
        )
        metrics = json.loads((tmp_path / name / "metrics.json").read_text())
        scores = metrics["validation" if experiment == "final" else "test"]
        assert metrics["simulated"] and ("test" in metrics) == (experiment != "final")
        assert metrics["saw_of_test"] == {"transfer": "labels", "final": "nothing"}.get(
            experiment, "controls"
        )
        assert list(scores) == ["cell", "image", "well", "treatment"][name == "trees" :]
        assert {"n", "accuracy", "balanced_accuracy", "macro_f1", "kappa", "ci95"} <= set(scores["well"])
        assert load_model(tmp_path / name)[0].classes == metrics["classes"]
        if experiment == "transfer":
            assert metrics["before"]["well"]["n"] == scores["well"]["n"]
        if experiment != "final":
            wells = pd.read_csv(tmp_path / name / "predictions" / "well.csv")
            assert (
                len(wells)
                == (result.split["part"] == "test").sum()
                == metrics["baselines"]["metadata"]["well"]["n"]
            )
            assert wells.filter(regex="^p_").sum(axis=1).to_numpy() == pytest.approx(1, abs=1e-4)
    assert (tmp_path / "network/split.csv").read_bytes() == (tmp_path / "trees/split.csv").read_bytes()


@pytest.mark.parametrize("experiment", ["nsc", "nscb"])
def test_neighbours_are_of_another_compound(three_lines, tmp_path, experiment):
    screen = replace(
        three_lines, metadata=three_lines.metadata.assign(batch=three_lines.metadata["cell_line"])
    )
    result = train(screen, tmp_path, experiment, model="nearest")
    table = result.predictions["treatment"]
    assert (table["compound"].astype(str) != table["neighbour"].astype(str)).all()
    assert result.metrics["test"]["treatment"]["balanced_accuracy"] > 0.17


def test_holdout_all_tests_every_cell_once_and_keeps_each_folds_model(three_lines, tmp_path):
    result = train(three_lines, tmp_path, "loco_cellline", "all", network(), trainer=TRAINER)
    assert result.metrics["test"]["cell"]["n"] == (~three_lines.is_control).sum()
    assert sorted(path.parts[-3] for path in tmp_path.glob("folds/*/model/model.json")) == [
        "KPL4",
        "MCF7",
        "T47D",
    ]

    tuned = train(
        three_lines, tmp_path / "on", "transfer", "MCF7", network(), init_from=tmp_path, trainer=TRAINER
    )
    earlier = result.predictions["cell"].merge(tuned.predictions["well"][["plate", "well"]])
    assert tuned.metrics["before"]["cell"]["accuracy"] == pytest.approx(
        (earlier["label"] == earlier["predicted"]).mean()
    )
    with pytest.raises(UserError, match="was trained on MCF7"):
        train(
            three_lines, tmp_path / "leak", "transfer", "MCF7", network(), init_from=tmp_path / "folds/KPL4"
        )


def test_the_held_out_lines_cells_and_labels_change_nothing_that_is_saved(three_lines, tmp_path):
    held = np.flatnonzero(three_lines.metadata["cell_line"] == "KPL4")
    order = np.arange(len(three_lines))
    order[held] = np.random.default_rng(0).permutation(held)
    other = replace(three_lines, crops=three_lines.crops.take(order), metadata=three_lines.metadata.copy())
    other.metadata.loc[held[~three_lines.is_control[held]], "moa"] = "statin"
    for name, screen in [("a", three_lines), ("b", other)]:
        train(screen, tmp_path / name, "loco_cellline", "KPL4", network(), trainer=TRAINER)
    for file in ("weights.safetensors", "atlas.parquet"):
        assert (tmp_path / "a/model" / file).read_bytes() == (tmp_path / "b/model" / file).read_bytes()


def test_shuffled_labels_score_at_chance(three_lines, tmp_path):
    real, shuffled = (
        train(
            three_lines, tmp_path / str(flag), "loco_cellline", "all", "linear", shuffle_labels=flag
        ).metrics
        for flag in (False, True)
    )
    low, high = shuffled["test"]["well"]["balanced_ci95"]
    assert low < 1 / 8 < high < real["test"]["well"]["balanced_accuracy"]


def test_odd_labels_follow_their_rules(three_lines, tmp_path):
    moa = three_lines.metadata["moa"].astype("string")
    moa = moa.mask(three_lines.metadata["compound"] == "emetine", "statin|DNA damaging")
    moa = moa.mask(three_lines.metadata["compound"] == "MG132", "lonely")
    screen = replace(three_lines, metadata=three_lines.metadata.assign(moa=moa))
    result = train(screen, tmp_path, "loco_compound", ["MG132", "SN38"], "linear")
    wells = result.predictions["well"]
    assert result.metrics["several_classes"] == ["statin|DNA damaging"]
    assert result.metrics["untestable"] == ["lonely"] and "lonely" in result.metrics["one_compound_classes"]
    assert set(wells["compound"]) == {"MG132", "SN38", "emetine"}
    assert result.metrics["test"]["well"]["n"] == (wells["compound"] == "SN38").sum()


def test_inactive_doses_leave_training_but_not_the_test(three_lines, tmp_path):
    metadata, random = three_lines.metadata, np.random.default_rng(0)
    acts = (metadata["concentration"] > 0.2).to_numpy()[:, None]
    effects = 20 * random.normal(size=(9, 10))[pd.factorize(metadata["moa"])[0]]
    features = pd.DataFrame(random.normal(size=(len(metadata), 10)) + acts * effects, dtype="float32")
    result = train(
        replace(three_lines, features=features.add_prefix("f")), tmp_path, holdout="KPL4", model="linear"
    )
    inactive = pd.read_csv(tmp_path / "inactive.csv")
    assert inactive["concentration"].to_numpy() == pytest.approx(0.1) and len(inactive) > 10
    assert set(inactive["cell_line"]) == {"MCF7", "T47D"}
    assert result.predictions["well"]["concentration"].min() == pytest.approx(0.1)


def test_a_screen_with_no_controls_trains_without_them(three_lines, tmp_path, caplog):
    result = train(
        three_lines.take(~three_lines.is_control), tmp_path, holdout="KPL4", model=network(), trainer=TRAINER
    )
    assert result.metrics["saw_of_test"] == "nothing" and "data.control=" in caplog.text


def test_a_line_with_no_controls_is_refused_before_training(three_lines, tmp_path):
    bare = three_lines.is_control & (three_lines.metadata["cell_line"] == "KPL4").to_numpy()
    with pytest.raises(UserError, match="no negative control wells in cell line KPL4"):
        train(three_lines.take(~bare), tmp_path, holdout="KPL4", model=network())
    assert not (tmp_path / "checkpoints").exists()


def test_controls_can_be_a_class(three_lines, tmp_path):
    screen = replace(three_lines, design=Design(control_as_class=True))
    result = train(screen, tmp_path, "within_cellline", "KPL4", network(), trainer=TRAINER)
    assert "DMSO" in set(result.predictions["well"]["label"]) & set(result.metrics["classes"])


def test_other_data_in_the_same_folder_is_refused(three_lines, tmp_path):
    train(three_lines, tmp_path, holdout="KPL4", model="linear")
    before = (tmp_path / "metrics.json").read_bytes()
    with pytest.raises(UserError, match="data was different"):
        train(
            replace(three_lines, features=three_lines.features + 1), tmp_path, holdout="KPL4", model="linear"
        )
    assert (tmp_path / "metrics.json").read_bytes() == before


def test_labels_of_single_cells_train_a_network_and_are_refused_by_a_model_of_medians(three_lines, tmp_path):
    one_line = three_lines.take((three_lines.metadata["cell_line"] == "KPL4").to_numpy())
    twice = one_line.take(np.arange(len(one_line)).repeat(2))
    screen = replace(twice, metadata=twice.metadata.assign(moa=["interphase", "mitotic"] * len(one_line)))
    for name, model in [("network", network()), ("cells", make_model("linear", level="cell"))]:
        result = train(screen, tmp_path / name, "within_cellline", model=model, trainer=TRAINER)
        assert result.metrics["classes"] == ["interphase", "mitotic"]
        assert list(result.metrics["test"]) == ["cell"]
        assert write_report(result.out).is_file()
    with pytest.raises(UserError, match=r"model\.level=cell"):
        train(screen, tmp_path / "medians", "within_cellline", model="linear")
    with pytest.raises(UserError, match=r"differs within some images"):
        train(aggregate(screen, "image"), tmp_path / "read", "within_cellline", model="linear")


def test_cells_that_have_only_a_class_are_trained_on_and_reported(three_lines, tmp_path):
    """As they come from a folder for each class: no plate, well, compound or control."""
    cells = three_lines.take(np.flatnonzero(~three_lines.is_control)[:120])
    unknown = {"cell_line": "unknown", "plate": "1", "batch": "1", "concentration": np.nan}
    metadata = cells.metadata.assign(
        **unknown, well=[f"group {n}" for n in range(120)], compound=pd.Series(dtype="string")
    )
    screen = replace(cells, metadata=metadata)
    for name, model in [("network", network()), ("linear", "linear")]:
        result = train(screen, tmp_path / name, "within_cellline", model=model, trainer=TRAINER)
        assert result.metrics["test"]["well"]["n"] == (result.split["part"] == "test").sum()
        assert write_report(result.out).is_file()
        calls = predict(result.out, replace(screen, design=Design(control=())), tmp_path / f"{name}-calls")
        assert len(calls.tables["well"]) == 120 and write_report(calls.out).is_file()


def test_a_network_is_tuned_on_a_screen_of_the_new_line_alone(three_lines, tmp_path):
    is_new = (three_lines.metadata["cell_line"] == "KPL4").to_numpy()
    train(three_lines.take(~is_new), tmp_path / "old", "final", model=network(), trainer=TRAINER)
    tune = partial(train, three_lines.take(is_new), tmp_path / "new", "transfer", "KPL4", network())
    with pytest.raises(UserError, match="fewer than two classes"):
        tune()
    result = tune(init_from=tmp_path / "old", trainer=TRAINER)
    assert result.metrics["before"]["well"]["n"] == result.metrics["test"]["well"]["n"] > 0
    assert write_report(result.out).is_file()
    with pytest.raises(UserError, match="init_from was different"):
        tune(init_from=tmp_path / "other", trainer=TRAINER)


def test_shuffling_keeps_the_controls_where_the_label_is_the_perturbation(three_lines):
    screen = replace(three_lines, design=Design(label="compound"))
    dealt = labels.shuffled(screen, 0)
    assert (dealt.is_control == screen.is_control).all() and (dealt.labels != screen.labels).any()


def test_a_folder_with_the_users_own_checkpoints_is_left_alone(three_lines, tmp_path):
    (tmp_path / "checkpoints").mkdir()
    with pytest.raises(UserError, match="checkpoints of unknown origin"):
        train(three_lines, tmp_path, holdout="KPL4", model="linear")
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoints"]
