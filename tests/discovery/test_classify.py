import tracemalloc
from dataclasses import replace
from tempfile import TemporaryFile
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.neural_network import MLPClassifier

from moa_lightning import UserError, analyse_screen
from moa_lightning.discovery.cells import joined, spool, well_medians
from moa_lightning.discovery.classify import TEST, split_wells
from moa_lightning.discovery.relative import relative_cells
from moa_lightning.discovery.results import tables
from moa_lightning.discovery.settings import Settings
from moa_lightning.discovery.simulate import SimulatedScreen

QUICK = Settings(search=1, sample=4000)
LINEAR = {"type": "LogisticRegression"}
NEAREST = {"type": "KNeighborsClassifier", "n_neighbors": 1}
TAUGHT = [f"G{number:05d}" for number in range(20, 368, 60)]
ALIKE = ["G00111", "G00222"]
CLASSES = pd.DataFrame({"gene": TAUGHT, "class": "round"})
SHIFT = 8 * np.array([1, -1, 1, -1, 1, -1])


def found(analysis, label="round"):
    return set(analysis.ranking.table.query("hit and `class` == @label")["gene"])


@pytest.fixture(scope="module")
def cells(quiet):
    return joined(list(quiet().plates()))


@pytest.fixture(scope="module")
def rounded(cells, moved):
    return moved(cells, f"gene in {TAUGHT + ALIKE}", SHIFT)


@pytest.fixture(scope="module")
def planted():
    screen = SimulatedScreen()
    sets = {name: genes for name, genes in screen.gene_sets.items() if name != "pathway 3"}
    return screen.truth.set_index("gene"), analyse_screen(screen.plates(), gene_sets=sets)


def test_the_four_stages_find_planted_genes_that_the_sets_omit(planted):
    truth, analysis = planted
    assert analysis.classification.classes == ["negative", "pathway 1", "pathway 2"]
    stage_a = set(analysis.exploration.hits.query("hit")["gene"]) - set(analysis.annotation.classes.index)
    for name in ["pathway 1", "pathway 2"]:
        own, hits = truth[truth["pathway"] == name], found(analysis, name)
        omitted, everyone = set(own.index[~own["listed"]]), set(own.index)
        assert len(omitted & hits) > len(omitted & stage_a) >= 7
        assert len(everyone & hits) / len(hits) > 2 * len(everyone & stage_a) / len(stage_a)


def test_hit_lists_count_known_genes_but_never_training_genes(planted):
    truth, analysis = planted
    lists, taught = analysis.findings.hit_lists, set(analysis.annotation.classes.index)
    assert list(lists["cutoff"][:4]) == [0.05, 0.005, 0.0005, 0.00005]
    for row in lists.to_dict("records"):
        listed = truth.loc[row["genes"].split("|")]
        assert not taught & set(listed.index) and len(listed) == row["n"]
        assert row["known"] == (listed["listed"] & (listed["pathway"] == row["class"])).sum()
    wide = lists.query("cutoff == 0.05")
    assert (wide["known_share"] > wide["known_share_stage_a"]).all()


def test_a_pathway_with_no_gene_set_is_pointed_out_as_a_new_phenotype(planted):
    truth, analysis = planted
    new = truth.loc[analysis.findings.probabilities.query("new_phenotype")["gene"], "pathway"]
    assert (new == "pathway 3").sum() >= 12 and (new != "pathway 3").sum() <= 2


def test_the_negative_class_is_added_to_a_single_class(rounded):
    analysis = analyse_screen(rounded, classes=CLASSES, settings=QUICK)
    assert analysis.classification.classes == ["negative", "round"]
    assert found(analysis) == set(ALIKE)
    assert (analysis.ranking.table["score"] > 0.5).sum() < 10
    assert not analysis.ranking.table["gene"].isin(TAUGHT).any()
    assert set(analysis.classification.importance["feature"][:4]) < {f"feature_{n}" for n in range(1, 7)}


def test_without_controls_the_negative_class_is_drawn_from_quiet_samples(rounded):
    screen = replace(rounded.take(~rounded.is_control), design=replace(rounded.design, control=()))
    analysis = analyse_screen(screen, classes=CLASSES, settings=QUICK, model=LINEAR)
    assert analysis.classification.rows["negative"] > 500 and found(analysis) == set(ALIKE)


def test_a_model_that_learns_by_heart_gains_nothing_on_its_training_wells(cells):
    analysis = analyse_screen(cells, classes=CLASSES, settings=replace(QUICK, sample=700), model=NEAREST)
    scores = tables(analysis)["well_scores.csv"].query("`class` == 'round'")
    taught = scores["gene"].isin(TAUGHT)
    assert scores["training"].equals(taught | (scores["gene"] == "neg"))
    assert scores.loc[taught, "share"].mean() == pytest.approx(scores.loc[~taught, "share"].mean(), abs=0.12)
    assert analysis.classification.scores["cell"]["balanced_accuracy"] < 0.62


def test_classes_that_mean_nothing_rank_nothing(cells):
    analysis = analyse_screen(cells, classes=CLASSES, settings=QUICK)
    assert not found(analysis) and 0.015 < (analysis.ranking.table["p"] < 0.05).mean() < 0.09


def test_streamed_scores_are_each_wells_median_and_standard_error(rounded):
    analysis = analyse_screen(rounded, classes=CLASSES, settings=QUICK, model=LINEAR)
    model, scores = analysis.classification, analysis.ranking.wells
    with TemporaryFile() as file:
        relative = relative_cells(spool([rounded], file), analysis.exploration)
        for well in [*np.flatnonzero(model.part >= 0)[:12], *range(0, 768, 50)]:
            own = pd.DataFrame(model.models[max(model.part[well], 0)].probabilities(relative.values(well)).T)
            np.testing.assert_allclose(scores.median[well], own.median(), atol=1e-5)
            np.testing.assert_allclose(scores.error[well], 1.2533 * own.sem(), atol=1e-5)


def test_the_ranking_does_not_depend_on_the_number_of_cores(rounded, monkeypatch):
    rankings = []
    monkeypatch.setattr("moa_lightning.discovery.rank.BATCH", 5000)
    for cores in (1, 4):
        monkeypatch.setattr("joblib._parallel_backends.cpu_count", Mock(return_value=cores))
        rankings.append(analyse_screen(rounded, classes=CLASSES, settings=QUICK, model=LINEAR).ranking.table)
    pd.testing.assert_frame_equal(*rankings)


def test_cells_are_kept_by_well_whatever_their_order(cells):
    mixed = cells.take(np.random.default_rng(0).permutation(len(cells))[:3000])
    with TemporaryFile() as file:
        spooled = spool([mixed], file)
        for well, row in spooled.wells.metadata[::40].iterrows():
            own = (mixed.metadata["well"] == row["well"]) & (mixed.metadata["plate"] == row["plate"])
            np.testing.assert_array_equal(spooled.features(well), mixed.features[own])


def test_a_well_that_was_imaged_and_has_no_cells_is_toxic(cells):
    fields = well_medians(cells).metadata
    analysis = analyse_screen(
        replace(cells.take((cells.metadata["gene"] != "G00007").to_numpy()), fields=fields)
    )
    assert list(analysis.exploration.hits.query("toxic")["gene"]) == ["G00007"]


def test_cells_may_be_labelled_one_by_one(cells, moved):
    some = (np.arange(len(cells)) % 3 == 0) & cells.metadata["gene"].isin(TAUGHT + ALIKE)
    labels = pd.Series("mitotic", cells.metadata.index).where(some & cells.metadata["gene"].isin(TAUGHT))
    screen = replace(moved(cells, some, 3 * SHIFT), metadata=cells.metadata.assign(moa=labels))
    analysis = analyse_screen(screen, settings=QUICK)
    assert analysis.classification.rows["mitotic"] == labels.count()
    assert analysis.classification.scores["cell"]["balanced_accuracy"] > 0.95
    assert set(ALIKE) <= found(analysis, "mitotic")
    shares = tables(analysis)["well_scores.csv"].query("gene in @ALIKE and `class` == 'mitotic'")["share"]
    assert shares.mean() == pytest.approx(1 / 3, abs=0.06)


def test_a_phenotype_that_is_a_missing_value_can_be_learnt(cells):
    lacking = cells.metadata["gene"].isin(TAUGHT + ALIKE) & (np.arange(len(cells)) % 4 > 0)
    features = cells.features.assign(feature_1=cells.features["feature_1"].mask(lacking))
    analysis = analyse_screen(replace(cells, features=features), classes=CLASSES, settings=QUICK)
    assert set(analysis.ranking.table["gene"][:2]) == set(ALIKE)


def test_wells_alone_are_classified_as_wells(rounded):
    analysis = analyse_screen(well_medians(rounded), classes=CLASSES, settings=QUICK, model=LINEAR)
    assert list(analysis.classification.scores) == ["well"] and set(ALIKE) <= found(analysis)


def test_a_table_of_wells_and_one_of_cells_need_not_share_features(rounded):
    wells = well_medians(rounded)
    wells = replace(wells, features=wells.features.add_prefix("mean "))
    unnamed = rounded.metadata.assign(gene=pd.Series(dtype="string"), cell_line="unknown")
    cells = replace(rounded, metadata=unnamed).take(np.arange(len(rounded))[::-1])
    analysis = analyse_screen(wells, cells=cells, classes=CLASSES, settings=QUICK, model=LINEAR)
    assert analysis.ranking.wells.cells.sum() == len(rounded) and found(analysis) == set(ALIKE)
    with pytest.raises(UserError, match="No well of cells= is in data"):
        analyse_screen(wells, cells=replace(cells, metadata=unnamed.assign(plate="x")), classes=CLASSES)


def test_a_screen_whose_samples_are_all_labelled_is_classified_and_ranks_nothing(rounded):
    screen = rounded.take(rounded.metadata["gene"].isin(["neg", *TAUGHT]).to_numpy())
    analysis = analyse_screen(screen, classes=CLASSES, settings=QUICK, model=LINEAR)
    assert analysis.classification.scores["well"]["accuracy"] == 1 and tables(analysis)["ranking.csv"].empty


def test_an_interrupted_network_is_not_taken_for_trained(rounded, monkeypatch):
    monkeypatch.setattr(MLPClassifier, "_backprop", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        analyse_screen(well_medians(rounded), classes=CLASSES, settings=QUICK)


def test_memory_does_not_grow_with_the_number_of_plates(quiet):
    def peak(replicates):
        plates = quiet(genes=60, controls=12, cells=600, features=30, replicates=replicates).plates()
        tracemalloc.start()
        analyse_screen(plates, classes=CLASSES[:1], settings=QUICK, model=LINEAR)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(8) < 1.25 * peak(2)


@given(st.lists(st.integers(2, 30), min_size=2, max_size=5), st.integers(0, 100))
def test_the_split_gives_every_class_a_fifth_of_its_wells_in_each_part(sizes, seed):
    classes = np.repeat(np.arange(len(sizes) + 1), [*sizes, 7])
    part = split_wells(np.eye(len(sizes) + 1, len(sizes), dtype=int)[classes], seed)
    assert (part[classes == len(sizes)] == -1).all()
    for number, size in enumerate(sizes):
        dealt = np.bincount(part[classes == number], minlength=5)
        assert dealt.max() - dealt.min() <= 1 and size - dealt[TEST] >= 2
