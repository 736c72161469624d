import json
import shutil
import subprocess
import sys
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

from moa_lightning import UserError, open_screen, predict
from moa_lightning.evaluation.calls import CallRules
from moa_lightning.evaluation.compounds import compound_calls
from moa_lightning.evaluation.plate_results import PlateResult
from moa_lightning.models.estimator import Estimator
from moa_lightning.models.recipes import make_model
from moa_lightning.screen.design import Design
from moa_lightning.training.run import train

NEW = [
    *(("like_b", dose, "b", strength) for dose, strength in [(0.1, 0), (1, 0.8), (10, 1)]),
    ("novel", 1, "x", 1),
    ("killer", 1, "a", 1),
    *((f"dud{number}", 1, None, 0) for number in range(20)),
]


@pytest.fixture(scope="module")
def run(plates, as_screen, tmp_path_factory):
    return train(as_screen(plates()), tmp_path_factory.mktemp("run"), "final", model="linear").out


@pytest.fixture(scope="module")
def new(plates):
    table = plates(NEW, seed=5, sites=2).drop(columns="moa")
    return table.assign(n_cells=np.where(table["compound"] == "killer", 3, 100), note="kept")


@pytest.fixture(scope="module")
def new_file(new, tmp_path_factory):
    path = tmp_path_factory.mktemp("new") / "new.csv"
    new.to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def called(run, new_file, tmp_path_factory):
    return predict(run, new_file, tmp_path_factory.mktemp("called"))


def calls_of(found):
    return found.tables["compounds"].set_index("compound")["call"]


def test_an_unlabelled_screen_gets_a_class_only_where_one_fits(called):
    calls = calls_of(called)
    assert calls[["like_b", "novel", "killer", "DMSO"]].tolist() == ["b", "unknown", "toxic", "inactive"]
    assert (calls.filter(like="dud") == "inactive").sum() >= 19
    compound = called.tables["compounds"].set_index("compound").loc["like_b"]
    assert (compound["lowest_active_concentration"], compound["n_agreeing"]) == (1, 2)
    assert set(
        called.tables["neighbours"].query("compound == 'like_b' and concentration == 10")["reference_label"]
    ) == {"b"}


def test_every_level_has_probabilities_counts_and_calls(called):
    for level, n_cells in {"image": 100, "well": 200, "treatment": 600}.items():
        table = pd.read_csv(called.out / f"predictions/{level}.csv")
        np.testing.assert_allclose(table[["p_a", "p_b", "p_c"]].sum(axis=1), 1, atol=1e-5)
        strong = table.query("compound == 'like_b' and concentration == 10")
        assert set(strong["call"]) == set(strong["predicted"]) == {"b"}
        assert (strong["q"] < 0.05).all()
        assert set(strong["n_cells"]) == {n_cells}
        assert set(table["note"]) == {"kept"}


@pytest.mark.parametrize("pooling", ["mean", "vote"])
def test_a_runs_own_test_wells_get_that_runs_probabilities(pooling, plates, as_screen, tmp_path):
    screen = as_screen(pd.concat([plates(sites=2), plates(line="B", seed=1, sites=2)]), "image")
    result = train(screen, tmp_path / "run", "loco_cellline", "B", make_model("linear", pooling=pooling))
    found = predict(result.out, screen, tmp_path / "calls").tables
    for level, theirs in result.predictions.items():
        ours = found[level].query("cell_line == 'B' and compound != 'DMSO'")
        np.testing.assert_allclose(ours[["p_a", "p_b", "p_c"]], theirs[["p_a", "p_b", "p_c"]], atol=1e-4)
        assert ours["predicted"].tolist() == theirs["predicted"].tolist()


def test_features_are_matched_by_name_and_a_moved_run_works(run, new, called, tmp_path):
    moved = shutil.copytree(run / "model", tmp_path / "elsewhere")
    new[new.columns[::-1]].assign(Cells_Intensity_extra=1.5).to_csv(tmp_path / "new.csv", index=False)
    found = predict(moved, tmp_path / "new.csv", tmp_path / "out")
    np.testing.assert_allclose(found.tables["well"]["p_a"], called.tables["well"]["p_a"], atol=1e-5)


def test_a_table_too_large_to_hold_gives_the_same(run, new_file, called, tmp_path):
    with patch("moa_lightning.evaluation.plates.MOST_HELD", 3000):
        pd.testing.assert_frame_equal(predict(run, new_file, tmp_path).tables["well"], called.tables["well"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda table: table.drop(columns="Cells_Intensity_3"),
            "lacks 1 of the 30 features.*Cells_Intensity_3",
        ),
        (lambda table: table.query("compound != 'DMSO'"), "no negative control wells in cell line L"),
    ],
)
def test_data_that_the_model_cannot_use_is_refused(change, message, run, new, tmp_path):
    change(new).to_csv(tmp_path / "new.csv", index=False)
    with pytest.raises(UserError, match=message):
        predict(run, tmp_path / "new.csv", tmp_path / "out")


def test_a_runs_own_folder_is_not_written_over(run, new_file):
    with pytest.raises(UserError, match="holds a training run"):
        predict(run, new_file, run)


def test_a_run_without_its_atlas_is_refused(run, new_file, tmp_path):
    (shutil.copytree(run / "model", tmp_path / "model") / "atlas.parquet").write_bytes(b"PAR1")
    with pytest.raises(UserError, match="missing or damaged"):
        predict(tmp_path, new_file, tmp_path / "out")


def test_wells_without_cells_are_reported_not_dropped(run, new, as_screen, tmp_path):
    table = new.assign(moa=None)
    gone = table["compound"].isin(["killer", "dud0"])
    fields = as_screen(table).metadata.assign(n_cells=100 * ~gone, left_out=table["compound"] == "dud0")
    found = predict(run, replace(as_screen(table[~gone], "image"), fields=fields), tmp_path)
    for level, n in {"image": 6, "well": 3, "treatment": 1}.items():
        for compound, call in {"killer": "toxic", "dud0": "too_few_cells"}.items():
            rows = found.tables[level][found.tables[level]["compound"] == compound]
            assert rows[["n_cells", "call"]].to_numpy().tolist() == [[0, call]] * n
            assert rows["p_a"].isna().all()


def test_a_well_with_no_values_does_not_pass_for_a_control(run, new, as_screen, tmp_path):
    table = new.assign(moa=None)
    table.loc[table["compound"] == "novel", table.filter(like="Cells_").columns] = np.nan
    assert calls_of(predict(run, as_screen(table, "image"), tmp_path))["novel"] == "too_few_cells"


def test_wells_that_the_map_lacks_are_called_but_make_no_treatment(run, new, as_screen, tmp_path):
    table = new.assign(moa=None, compound=new["compound"].mask(new["compound"].isin(["novel", "dud0"])))
    found = predict(run, as_screen(table, "image"), tmp_path).tables
    assert found["well"]["compound"].isna().sum() == 6
    assert found["treatment"]["compound"].notna().all()


def test_with_too_few_controls_nothing_is_inactive_and_the_log_says_so(
    run, plates, as_screen, tmp_path, caplog
):
    found = predict(run, as_screen(plates(NEW[1:4], plates=1, controls=3, seed=6)), tmp_path)
    assert found.tables["well"]["q"].isna().all()
    assert calls_of(found)["like_b"] == "b"
    assert "Nothing can be called inactive" in caplog.text


def test_a_model_of_controls_against_one_phenotype(plates, as_screen, tmp_path):
    screen = as_screen(plates([("p", 1, "b", 1)] * 6), control_as_class=True)
    run = train(screen, tmp_path / "run", "final", model="linear").out
    calls = calls_of(predict(run, as_screen(plates(NEW, seed=5), control_as_class=True), tmp_path / "calls"))
    assert calls[["like_b", "novel", "DMSO"]].tolist() == ["b", "unknown", "inactive"]


def test_faint_classes_are_found_among_spoiled_wells(plates, as_screen, tmp_path):
    def screen(treatments, seed):
        table = plates(treatments, controls=40, seed=seed)
        spoiled, features = table.sample(frac=0.1, random_state=0).index, list(table.filter(like="Cells_"))
        table.loc[spoiled, features] *= np.random.default_rng(seed).lognormal(0, 0.2, (len(spoiled), 30))
        return as_screen(table)

    faint = [(f"{moa}{n}", 1, moa, 0.3) for moa in "ab" for n in range(10)]
    run = train(screen(faint, 0), tmp_path / "run", "final", model="linear").out
    calls = calls_of(predict(run, screen(faint + NEW[5:], 1), tmp_path / "calls"))
    assert (calls.filter(like="dud") == "inactive").mean() >= 0.9
    assert (calls.filter(regex="^[ab]") != "inactive").mean() >= 0.8


def test_a_model_without_controls_calls_classes(plates, as_screen, tmp_path):
    screen = as_screen(plates(controls=0).query("concentration > 0.1"), control=())
    run = train(screen, tmp_path / "run", "final", model="linear").out
    table = predict(run, screen, tmp_path / "calls").tables["treatment"]
    assert (table["call"] == table["label"]).mean() > 0.8


def test_strong_doses_outweigh_faint_ones():
    def call(*doses):
        table = pd.DataFrame(doses, columns=["call", "distance"])
        table = table.assign(
            cell_line="L", compound="c", concentration=table.index, label=None, q=0, n_cells=9
        )
        table = table.assign(p_a=1.0 * (table["call"] == "a"), p_b=1.0 * (table["call"] == "b"))
        return compound_calls(table, Design(), ["a", "b"])["call"].item()

    assert call(("unknown", 2), ("a", 2), ("b", 6), ("toxic", 30)) == "b"
    assert call(("a", 2), ("unknown", 6)) == "a"
    assert call(("toxic", 9), ("unknown", 6)) == "unknown"
    assert call(("inactive", 1), ("toxic", 5)) == "toxic"
    assert call(("too_few_cells", 1), ("inactive", 1)) == "inactive"


def test_embeddings_go_as_they_are_into_pycytominer_copairs_and_our_reader(called):
    from copairs.map import average_precision
    from pycytominer import normalize

    table = pd.read_parquet(called.out / "embeddings.parquet")
    metadata = table.filter(like="Metadata_")
    assert normalize(table, samples="Metadata_compound == 'DMSO'").shape == table.shape
    features, name = table.drop(columns=list(metadata)).to_numpy(), ["Metadata_compound"]
    found = average_precision(metadata, features, name, [], [], name, progress_bar=False)
    assert found.query("Metadata_compound == 'novel'")["average_precision"].min() == 1
    screen = open_screen(called.out / "embeddings.parquet")
    np.testing.assert_array_equal(screen.features, features)
    assert screen.is_control.sum() == 48


def test_replicates_of_active_compounds_find_each_other(called):
    scores = called.tables["replicates"].groupby("compound")["map"].max()
    assert scores["novel"] == 1
    assert scores.filter(like="dud").mean() < 0.3


def test_cells_are_written_plate_by_plate(plates, as_screen, tmp_path):
    table = plates(sites=6).assign(site="1").drop(columns="n_cells")
    screen = as_screen(table, "cell")
    run = train(screen, tmp_path / "run", "final", model=make_model("linear", level="cell")).out
    out = predict(run, screen, tmp_path / "calls", embeddings="cell").out
    cells = pd.read_parquet(out / "predictions/cell.parquet")
    assert len(cells) == len(pd.read_parquet(out / "embeddings.parquet")) == len(table)
    strong = cells.query("concentration == 10")
    assert (strong["call"] == strong["label"]).mean() > 0.8
    assert (cells.query("compound == 'DMSO'")["call"] == "inactive").mean() > 0.9


def test_an_interrupted_job_goes_on_and_a_cut_result_is_made_again(run, new_file, called, tmp_path):
    write, written = PlateResult.write, []

    def failing(self, *arguments):
        if len(written) == 2:
            raise KeyboardInterrupt
        write(self, *arguments)
        written.append(self.folder)

    with patch.object(PlateResult, "write", failing), pytest.raises(KeyboardInterrupt):
        predict(run, new_file, tmp_path)
    assert not (tmp_path / "summary.json").exists()
    (written[0] / "wells.npz").write_bytes(b"PK")
    with patch.object(PlateResult, "write", autospec=True, side_effect=write) as again:
        found = predict(run, new_file, tmp_path)
    assert again.call_count == 2
    pd.testing.assert_frame_equal(found.tables["well"], called.tables["well"], atol=1e-4)


def test_results_of_changed_data_are_not_taken_for_the_new(run, new, as_screen, tmp_path):
    table = new.assign(moa=None)
    before = predict(run, as_screen(table, "image"), tmp_path).tables["well"]
    table.loc[0, table.filter(like="Cells_").columns] *= 1.1  # a control of the first plate
    after = predict(run, as_screen(table, "image"), tmp_path).tables["well"]
    assert after["p_a"].iloc[-1] != before["p_a"].iloc[-1]


def test_after_a_sweep_over_plates_the_plain_command_only_gathers(command, run, new_file, called, tmp_path):
    keys = [f"run={run}", f"data.path={new_file}", f"out={tmp_path}"]
    command("moa-predict", "-m", "plate=L50,L51,L52", *keys)
    with patch.object(Estimator, "predict", side_effect=AssertionError):
        command("moa-predict", *keys)
        command("moa-predict", *keys, "fdr=0.01")
    table = pd.read_csv(tmp_path / "predictions/well.csv")
    np.testing.assert_allclose(table["p_a"], called.tables["well"]["p_a"], atol=1e-4)


def test_data_keys_default_to_the_runs(command, plates, as_screen, tmp_path):
    table = plates().rename(columns={"compound": "gene", "moa": "pathway"}).replace({"DMSO": "mock"})
    screen = as_screen(table, label="pathway", perturbation="gene", control=("mock",))
    run = train(screen, tmp_path / "run", "final", model="linear").out
    for name, keys in {"mock": [], "DMSO": ["data.control=DMSO"]}.items():
        table.drop(columns="pathway").replace({"mock": name}).to_csv(tmp_path / "new.csv", index=False)
        command("moa-predict", f"run={run}", "data.path=new.csv", f"out={name}", *keys, cwd=tmp_path)
        assert json.loads((tmp_path / name / "summary.json").read_text())["n_control_wells"] == 48
        assert "gene" in pd.read_csv(tmp_path / name / "compounds.csv")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["plate=L5"], "plate=L5 is not a plate"),
        (["fdr=5"], "fdr=5 should be a number from 0 to 1"),
        (["embeddings=wells"], "Did you mean well"),
        (["run=nowhere"], "holds no trained model"),
    ],
)
def test_a_mistake_ends_in_one_line(keys, message, command, run, new_file, tmp_path, capsys):
    given = dict(key.split("=") for key in [f"run={run}", f"data.path={new_file}", f"out={tmp_path}", *keys])
    with pytest.raises(SystemExit):
        command("moa-predict", *map("=".join, given.items()))
    assert message in capsys.readouterr().err


def test_the_rules_can_be_changed(run, new_file, tmp_path):
    found = predict(run, new_file, tmp_path, rules=CallRules(min_similarity=-1, toxic_below=0, min_cells=50))
    assert calls_of(found)["killer"] == "too_few_cells"
    assert calls_of(found)["novel"] in "abc"


def test_a_table_job_never_imports_torch(run, new_file, tmp_path):
    job = f"moa_lightning.predict({str(run)!r}, {str(new_file)!r}, {str(tmp_path)!r})"
    subprocess.run(
        [sys.executable, "-c", f"import sys, moa_lightning; {job}; assert 'torch' not in sys.modules"],
        check=True,
    )


@pytest.mark.parametrize("page", ["feature-models.md", "predict.md"])
def test_the_guides_run(page, run_guide, plates, new, tmp_path):
    renamed = new.assign(plate=new["plate"].map({"L50": "P1", "L51": "P2", "L52": "P3"}))
    for table, names in [(plates(), ["profiles", "platemap"]), (renamed, ["new", "new_map"])]:
        mapped = table.columns.intersection(["compound", "concentration", "moa"])
        table.drop(columns=mapped).to_csv(tmp_path / f"{names[0]}.csv", index=False)
        table[["plate", "well", *mapped]].drop_duplicates().to_csv(tmp_path / f"{names[1]}.csv", index=False)
    run_guide(page, tmp_path)
    assert (
        tmp_path / ("swept/compounds.csv" if page == "predict.md" else "runs/linear/importance.csv")
    ).exists()
