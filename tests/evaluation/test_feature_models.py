import json
from unittest.mock import patch
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest

from moa_lightning import Design, UserError, open_screen
from moa_lightning.evaluation.activity import activity, inactive_doses
from moa_lightning.evaluation.neighbours import nearest_treatments
from moa_lightning.evaluation.profiles import about_controls, treatment_codes, well_profiles
from moa_lightning.models import catalogue
from moa_lightning.models.interface import Fitting
from moa_lightning.models.recipes import make_model
from moa_lightning.models.saving import load_model, save_model
from moa_lightning.training.run import train

FEW_TREES = {"classifier": {"type": "GradientBoostingClassifier", "n_estimators": 10}}


def fitted(screen, name="linear", **settings):
    model = make_model(name, **settings)
    model.fit(screen, np.where(screen.labels.notna(), "train", "reference"), Fitting())
    return model


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", ["gbt", "gbt_paper", "linear", "nearest", "forest", "svm", "mlp"])
def test_each_model_learns_explains_and_comes_back_from_its_file(name, plates, as_screen, tmp_path):
    old, new = (as_screen(plates(line=line, seed=ord(line)).query("concentration != 0.1")) for line in "AB")
    model = fitted(old, name, **(FEW_TREES if name == "gbt_paper" else {}))
    rows = np.flatnonzero(~new.is_control)
    logits = model.predict(new, rows).logits
    assert (np.array(model.classes)[logits.argmax(axis=1)] == new.labels[rows]).mean() > 0.85
    assert set(model.explain(new, rows).importance["feature"]) <= set(new.features)
    save_model(model, tmp_path / "model", {})
    np.testing.assert_allclose(load_model(tmp_path)[0].predict(new).logits[rows], logits, atol=1e-4)


def test_the_only_feature_that_tells_the_classes_apart_is_the_most_important(plates, as_screen):
    table = plates([(f"c{n}", 1, "ab"[n % 2], 0) for n in range(20)])
    table["Cells_Intensity_7"] *= table["moa"].map({"a": 1.5, "b": 0.7}).fillna(1)
    screen = as_screen(table)
    importance = fitted(screen).explain(screen, np.flatnonzero(~screen.is_control)).importance
    assert importance["feature"][0] == "Cells_Intensity_7"


@pytest.mark.parametrize(("experiment", "holdout"), [("loco_cellline", "B"), ("loco_compound", "a0")])
@pytest.mark.parametrize("name", ["linear", "gbt_paper"])
def test_changing_held_out_treated_rows_changes_nothing_fitted(
    experiment, holdout, name, plates, as_screen, tmp_path
):
    table = pd.concat([plates(line="A"), plates(line="B", seed=1)], ignore_index=True)
    held = ((table["cell_line"] == holdout) | (table["compound"] == holdout)) & (table["compound"] != "DMSO")
    changed = table.copy()
    changed.loc[held, table.filter(like="Cells_").columns] *= -50
    found = []
    for number, each in enumerate([table, changed]):
        model = make_model(name, **(FEW_TREES if name == "gbt_paper" else {}))
        out = train(as_screen(each), tmp_path / str(number), experiment, holdout, model).out
        model, about = load_model(out)
        probe = model.predict(as_screen(plates(line="C", seed=2)))
        atlas = pd.read_parquet(out / "model/atlas.parquet").to_json(), (out / "model/atlas.json").read_text()
        found.append((probe.logits.tolist(), probe.embeddings.tolist(), about["temperatures"], atlas))
    assert found[0] == found[1]


def test_an_answer_does_not_depend_on_the_other_compounds_of_the_plate(plates, as_screen):
    model, new = fitted(as_screen(plates())), as_screen(plates(line="B", seed=1))
    alone = new.is_control | new.is_one_of(("a1",))
    np.testing.assert_allclose(
        model.predict(new.take(alone)).logits, model.predict(new).logits[alone], atol=1e-4
    )


def test_a_design_without_controls_still_learns(plates, as_screen):
    screen = as_screen(plates().query("concentration >= 1"), control=())
    model = fitted(screen)
    assert not model.uses_controls
    assert (np.array(model.classes)[model.predict(screen).logits.argmax(axis=1)] == screen.labels).all()


def test_undersampling_gives_each_class_as_many_rows_as_the_rarest(plates, as_screen):
    model = fitted(
        as_screen(plates().query("compound not in ['a0', 'a1']")), "nearest", balance="undersample"
    )
    assert model._classifier.starts_.tolist() == [0, 9, 18]


def test_the_papers_trees_leave_out_bad_images(plates, as_screen):
    table = plates(sites=2)
    screen = as_screen(table.assign(bad_image=table["site"] == "2"), "image")
    assert set(make_model("gbt_paper").view(screen).metadata["site"]) == {"1"}
    assert len(make_model("gbt").view(screen)) == len(screen)


def test_ctrl_c_does_not_leave_a_half_trained_model(plates, as_screen):
    stop = patch("sklearn.neural_network.MLPClassifier._backprop", side_effect=KeyboardInterrupt)
    with stop, pytest.raises(KeyboardInterrupt):
        fitted(as_screen(plates()), "mlp")


def test_boosting_never_stops_early_on_a_random_split():
    assert make_model("gbt")._classifier.early_stopping is False


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"classifier": {"type": "os.system"}}, "not a classifier"),
        ({"classifier": {"type": "SVC", "gama": 1}}, "Did you mean gamma"),
        ({"steps": {"FunctionTransformer": {"func": "eval"}}}, "settings of FunctionTransformer are wrong"),
        ({"level": "plate"}, "model.level=plate"),
    ],
)
def test_settings_outside_the_closed_list_are_refused(settings, message):
    with pytest.raises(UserError, match=message):
        make_model("linear", **settings)


def test_a_model_file_with_a_foreign_type_is_not_loaded(plates, as_screen, tmp_path):
    save_model(fitted(as_screen(plates())), tmp_path / "model", {})
    path = tmp_path / "model/estimator.skops"
    assert "schema.json" in ZipFile(path).namelist()
    catalogue.save_fitted([json.loads], path)
    with pytest.raises(UserError, match=r"not loaded: json\.loads"):
        load_model(tmp_path)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(UserError, match="cannot be read"):
        load_model(tmp_path)


def test_low_doses_that_do_nothing_are_found_and_no_others(plates, as_screen):
    dud = [("dud", dose, "a", 0) for dose in (0.1, 1, 10)]
    bump = [("bump", 0.1, "b", 1), ("bump", 1, "b", 0), ("bump", 10, "b", 1)]
    screen = as_screen(pd.concat([plates(), plates(dud + bump, seed=1)]))
    idle = inactive_doses(screen, make_model("linear").profiles(screen))
    low = ((screen.metadata["concentration"] == 0.1) & ~screen.is_one_of(("dud", "bump"))).to_numpy()
    assert idle[low].mean() > 0.6
    assert not idle[~low].any()


@pytest.mark.parametrize("controls", [0, 1])
def test_no_dose_is_inactive_without_enough_controls(controls, plates, as_screen):
    screen = as_screen(plates(controls=controls))
    assert not inactive_doses(screen, screen.features.to_numpy() - 1).any()


@pytest.mark.parametrize("replicates", [1, 3])
def test_inactive_treatments_get_honest_p_values_under_heavy_tails(replicates, plates, as_screen):
    screen = as_screen(plates([(f"c{n}", 1, None, 0) for n in range(300)], replicates, controls=80))
    random = np.random.default_rng(0)
    embeddings = random.normal(size=(len(screen), 20)) / np.sqrt(random.chisquare(4, (len(screen), 1)))
    wells, profiles = well_profiles(screen, embeddings)
    p = activity(wells, about_controls(wells, profiles), treatment_codes(wells))["p"][1:]
    assert 0 < (p < 0.05).mean() < 0.09
    assert (p < 0.005).mean() < 0.015


def test_nearest_treatments_are_those_of_a_naive_search(plates, as_screen):
    table = plates(controls=0)
    table["batch"] = table["compound"].map(lambda name: "1" if name[0] == "a" else name[1])
    screen = as_screen(table)
    embeddings = np.random.default_rng(0).normal(size=(len(screen), 5))
    means = (
        pd.DataFrame(embeddings).groupby([table["compound"], table["concentration"], table["batch"]]).mean()
    )
    means = means.div(np.linalg.norm(means, axis=1), axis=0)
    found = nearest_treatments(screen, embeddings, other_batch=True)
    for row in found.itertuples():
        others = means.drop(row.compound, level="compound").drop(row.batch, level="batch")
        best = (others @ means.loc[row.compound, row.concentration, row.batch]).idxmax()
        assert (row.neighbour, row.neighbour_concentration, row.predicted) == (*best[:2], best[0][0])
    assert found["untestable"].tolist() == (found["label"] == "a").tolist()


def test_nearest_neighbours_on_bbbc021(real_data):
    folder = real_data / "bbbc021_wells"
    screen = open_screen(folder / "profiles.csv.gz", platemap=folder / "platemap.csv")
    embeddings = make_model("nearest").profiles(screen)
    for other_batch, testable, right in [(False, 103, 96), (True, 92, 81)]:
        table = nearest_treatments(screen, embeddings, other_batch)
        assert (~table["untestable"]).sum() == testable
        assert (table["label"] == table["predicted"]).sum() >= right


@pytest.mark.parametrize("line", ["LM2", "MDA-MB-231"])
def test_a_linear_model_carries_over_to_the_other_real_line(line, real_data):
    screen = open_screen(
        real_data / "idr0028_two_lines/wells.csv.gz", Design("gene", "gene", control=("mock",))
    )
    held = (screen.metadata["cell_line"] == line).to_numpy()
    model, rows = fitted(screen.take(~held)), np.flatnonzero(held & ~screen.is_control)
    predicted = np.array(model.classes)[model.predict(screen, rows).logits.argmax(axis=1)]
    assert (predicted == screen.labels[rows]).mean() >= 0.5
