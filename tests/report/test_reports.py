import json
import shutil
from concurrent.futures import ThreadPoolExecutor, wait
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import zarr
from filelock import FileLock
from hypothesis import given
from hypothesis import strategies as st

from moa_lightning import UserError, open_screen, train, write_report
from moa_lightning.files import cache_folder
from moa_lightning.report.canvas import Canvas
from moa_lightning.report.charts import Scale
from moa_lightning.report.colours import Ramp
from moa_lightning.report.confounding import confounding
from moa_lightning.report.heatmaps import clustered
from moa_lightning.report.page import Page

SCRIPT = "</script><script>alert(1)</script>"


def test_train_report_states_the_runs_own_scores(trained, report):
    page, score = report(trained), json.loads((trained / "metrics.json").read_text())["test"]["well"]
    assert f"Of {score['n']} test wells, {score['accuracy']:.0%}" in page.headline
    assert f"{score['balanced_accuracy']:.2f}" in page.headline and "chance is 0.333" in page.headline
    assert {"scores", "confusion_well", "compounds", "map_class", "map_plate", "importance"} <= page.figures
    assert not page.warnings and "Simulated" not in page.html
    assert list(page.table("Wells in each part")["cell line"]) == ["0012", "L1", "L2"]
    assert set(page.table("treatment.csv")["compound"]) == {SCRIPT, "=1+1", "NA", "007", "c1", "c2"}


def test_a_networks_report_shows_what_it_looks_at(network, report):
    page = report(network)
    assert {"curves", "confusion_cell", "importance"} <= page.figures
    assert "Class activation maps" in page.html and "Simulated data." in page.html and page.pictures


def test_calls_on_a_store_show_cells_beside_controls(network, command, tmp_path, report):
    (store,) = cache_folder().glob(f"simulated/{json.loads((network / 'metrics.json').read_text())['data']}")
    keys = ["plate=KPL4_1", "min_cells=1", "fdr=0.9", "trainer.workers=0"]
    command("moa-predict", f"run={network}", f"data.path={store}", *keys, f"out={tmp_path}")
    assert "Example cells" in report(tmp_path).sections and report(tmp_path).pictures


def test_a_fixed_layout_gets_both_warnings(library, tmp_path, report):
    library(fixed_layout=True).to_csv(tmp_path / "t.csv", index=False)
    train(open_screen(tmp_path / "t.csv"), tmp_path / "run", holdout="L1", model="nearest")
    write_report(tmp_path / "run")
    warnings = report(tmp_path / "run").warnings
    assert "confounded with well position" in warnings and "position alone score 1.00" in warnings


@pytest.mark.parametrize(
    ("experiment", "holdout", "words"),
    [
        ("final", None, "validation wells"),
        ("nsc", None, "test treatments"),
        ("transfer", "L1", "before tuning"),
        ("locaclo", ["L1", "c1"], "L1 + c1"),
        ("loco_cellline", "all", 'id="folds"'),
    ],
)
def test_every_experiment_has_a_report(profiles, tmp_path, experiment, holdout, words):
    train(open_screen(profiles), tmp_path, experiment, holdout, "nearest")
    assert words in write_report(tmp_path).read_text(encoding="utf-8")


@pytest.mark.parametrize("place", ["batch", "plate", "well position", None])
def test_confounding_is_found_where_it_is_planted(place):
    random = np.random.default_rng(0)
    wells = pd.DataFrame(
        [
            ("L", f"b{plate // 4}", f"p{plate}", f"{row}{column:02}")
            for plate in range(12)
            for row in "ABCDEF"
            for column in range(1, 9)
        ],
        columns=["cell_line", "batch", "plate", "well"],
    )
    codes = pd.factorize(wells[place.split()[0]])[0] if place else np.arange(len(wells))
    wells["label"] = (random.permutation(codes.max() + 1) % 6)[codes]
    found = confounding(wells).set_index("place")
    assert (
        found.loc[place, "link"] == 1 and found.loc[place, "confounded"]
        if place
        else not found["confounded"].any()
    )
    assert found.loc["well position", "confounded"] == (place == "well position")


def test_a_positive_control_on_every_plate_hides_no_confounding():
    wells = pd.DataFrame(
        [
            ("L", f"b{plate // 3}", f"p{plate}", f"w{n}", "positive" if n < 8 else f"class{plate // 3}")
            for plate in range(30)
            for n in range(10)
        ],
        columns=["cell_line", "batch", "plate", "well", "label"],
    )
    assert confounding(wells).set_index("place").loc["batch", "confounded"]


def test_predict_report_lists_every_call(predicted, report):
    page, calls = report(predicted), pd.read_csv(predicted / "compounds.csv", keep_default_na=False)
    table = page.table("compounds.csv")
    assert page.headline.startswith("Of 18 compounds") and len(table) == 18
    assert sorted(table["call"]) == sorted(calls["call"][calls["compound"] != "DMSO"].str.removeprefix("'"))
    assert "not trained on 0012" in page.warnings
    assert {"calls", "dose_distance", "plates_distance", "plates_count"} <= page.figures
    assert "\n0012,'=1+1," in (predicted / "compounds.csv").read_text()


def test_screen_report_shows_every_stage(screened, report):
    page, hits = report(screened), pd.read_csv(screened / "hits.csv")
    assert f"{hits['hit'].sum()} of 300" in page.headline
    assert page.figures >= {"distances", "plates_distance", "loadings", "clusters", "enrichment"}
    assert page.figures >= {"confusion_well", "importance", "probabilities", "hit_lists"}
    assert page.table("hits.csv").set_index("gene").loc[SCRIPT, "hit"] == "yes"


def test_a_screen_without_hits_has_a_report(tmp_path, report):
    from moa_lightning import analyse_screen
    from moa_lightning.discovery.results import write_results
    from moa_lightning.discovery.simulate import SimulatedScreen

    write_results(analyse_screen(SimulatedScreen(genes=150, features=8, pathways=0).wells()), tmp_path)
    write_report(tmp_path)
    page = report(tmp_path)
    assert " 0 of 150" in f" {page.headline}" and "Clusters" not in page.sections
    assert "Simulated data." in page.html
    assert all("simulated data" in path.read_text(encoding="utf-8") for path in tmp_path.glob("figures/*"))


def test_prepare_report_says_what_was_left_out_and_why(prepared, report):
    page = report(prepared)
    assert "6 wells on 1 plate. Of 6 fields, 1 had to be left out" in page.headline
    assert "No cell was found in 1 well: P1 B02" in page.html
    (row,) = page.table("flagged field").to_dict("records")
    assert row["well"] == "B03" and row["why"].startswith("saturated")
    assert {"plates_n_cells", "plates_blur", "plates_saturation", "illumination"} <= page.figures
    assert "P1 B03, site 1" in page.pictures
    assert page.pictures[-4] == "DMSO" and set(page.pictures[-3:]) == {SCRIPT, "=1+1", "NA"}


def test_a_store_with_a_report_still_opens(prepared):
    (plate,) = prepared.glob("plates/[!.]*/")
    crops = zarr.open_group(prepared, mode="r")[f"plates/{plate.name}/crops"][:]
    screen = open_screen(prepared)
    assert np.array_equal(crops, screen.crops.read(np.arange(len(screen))))


def test_a_report_waits_its_turn_and_then_covers_the_plates_added_meanwhile(prepared, tmp_path, report):
    store = shutil.copytree(prepared, tmp_path / "s.zarr")
    (plate,) = store.glob("plates/[!.]*/")
    plate.rename(tmp_path / "late")
    with ThreadPoolExecutor() as pool:
        with FileLock(store / ".lock-report"):
            drawing = pool.submit(write_report, store)
            assert not wait([drawing], timeout=0.3).done
            (tmp_path / "late").rename(plate)
        drawing.result()
    assert "48 cells" in report(store).headline


@pytest.mark.parametrize("name", ["trained", "predicted", "screened", "prepared", "compared"])
def test_each_figure_is_also_a_valid_svg_file(name, request, report):
    folder = request.getfixturevalue(name)
    assert {path.stem for path in folder.glob("figures/*.svg")} == report(folder).figures
    for path in folder.glob("figures/*.svg"):
        root = ElementTree.parse(path).getroot()
        assert not [element for element in root.iter() if element.tag.endswith(("script", "}b"))]
        assert not [
            value
            for element in root.iter()
            for value in element.attrib.values()
            if "nan," in value or value == "nan"
        ]


def test_a_report_that_fails_keeps_the_results(command, profiles, tmp_path, monkeypatch, capsys):
    arguments = ["holdout=L1", "model=nearest", f"data.path={profiles}", f"out={tmp_path}"]
    with monkeypatch.context() as patch:
        patch.setattr(Page, "write", lambda *_: 1 / 0)
        command("moa-train", *arguments)
    assert f"moa-report redraw={tmp_path}" in capsys.readouterr().out
    assert (tmp_path / "metrics.json").exists() and "Traceback" in (tmp_path / "log.txt").read_text()
    command("moa-report", f"redraw={tmp_path}")
    assert capsys.readouterr().out == f"Report: {tmp_path / 'report.html'}\n"


def test_an_unfinished_folder_is_refused(trained, tmp_path):
    shutil.copy(trained / "split.csv", tmp_path)
    with pytest.raises(UserError, match="neither a store nor the finished output"):
        write_report(tmp_path)


@pytest.mark.parametrize("name", ["metrics.json", "map.parquet"])
def test_a_cut_file_is_named(trained, tmp_path, name):
    run = shutil.copytree(trained, tmp_path / "run")
    (run / name).write_bytes((run / name).read_bytes()[:200])
    with pytest.raises(UserError, match=f"{name} is damaged"):
        write_report(run)
    assert (run / "report.html").read_bytes() == (trained / "report.html").read_bytes()


def test_a_huge_table_is_cut_and_says_so(tmp_path):
    page = Page("title", "", False, ["finding"])
    page.section("Table")
    page.table(pd.DataFrame({"name": ["<" * 100] * 30_000}), "Names.")
    html = page.write(tmp_path).read_text(encoding="utf-8")
    assert len(html) < 4e6 and "of 30,000 rows." in html


def test_the_dendrogram_orders_rows_as_scipy_does():
    from scipy.cluster.hierarchy import leaves_list, linkage

    table = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 3)), [f"g{n}" for n in range(20)])
    tree = linkage(table, "average")
    texts = [text.text for text in clustered(table, tree, Ramp(""), pd.Series([1] * 20)).root.iter("text")]
    assert texts[:20] == list(table.index[leaves_list(tree)])


@given(st.lists(st.floats(width=32), max_size=5))
def test_any_values_fit_on_a_scale(values):
    scale = Scale(values, 100)
    places = scale([*(value for value in values if np.isfinite(value)), *scale.ticks])
    assert 1 <= len(scale.ticks) <= 12 and ((places > -0.01) & (places < 100.01)).all()


@given(st.text(st.characters(categories=["L", "P", "S", "Cc"]), max_size=60))
def test_any_name_gives_valid_xml(name):
    (canvas := Canvas()).text(0, 0, name)
    assert len(ElementTree.fromstring(canvas.svg()).findall(".//{*}text")) == 1
