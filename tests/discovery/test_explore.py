from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from moa_lightning import UserError
from moa_lightning.discovery.annotate import cluster_hits
from moa_lightning.discovery.cells import joined
from moa_lightning.discovery.explore import explore
from moa_lightning.discovery.missing import little_mcar
from moa_lightning.discovery.null import fit_null
from moa_lightning.discovery.settings import Settings
from moa_lightning.discovery.simulate import SimulatedScreen
from moa_lightning.discovery.tallies import line_differences
from moa_lightning.screen.wells import well_position

ZIGZAG = np.array([1, -1, 1, -1, 1, -1])


def genes(numbers):
    return [f"G{number:05d}" for number in numbers]


def hits(found):
    return set(found.hits.query("hit")["gene"])


def with_metadata(screen, **columns):
    return replace(screen, metadata=screen.metadata.assign(**columns))


def test_screens_with_no_effects_have_uniform_p_values_and_seldom_a_hit(quiet):
    found = [explore(quiet(seed=seed).wells()).hits for seed in range(20)]
    p = np.concatenate([table["p"] for table in found])
    assert sum(table["hit"].any() for table in found) <= 3
    assert stats.kstest(p, "uniform").pvalue > 0.01
    assert 0.004 < (p < 0.01).mean() < 0.015


@pytest.mark.parametrize("reduction", ["factors", "pca", "ica"])
def test_strong_genes_are_hits_whichever_way_the_features_are_reduced(reduction):
    screen = SimulatedScreen(genes=368, pathway_genes=12)
    found, truth = explore(screen.wells(), Settings(reduction=reduction)), screen.truth
    strong = set(truth.query("strength == 1")["gene"])
    assert len(strong - hits(found)) <= 1
    assert not hits(found) & set(truth.query("strength == 0")["gene"])
    assert 3 <= found.factors.shape[1] <= 9  # five factors, and three pathways
    assert found.loadings.shape == (41, 1 + found.factors.shape[1])


def test_controls_that_do_not_represent_the_samples_are_not_the_reference(quiet, moved, caplog):
    wells = moved(quiet(controls=32).wells(), "gene == 'neg'", 4 * ZIGZAG)
    assert len(hits(explore(wells, Settings(reference="controls")))) > 250
    found = explore(wells)
    assert found.references["HeLa"].name == "bulk" and not hits(found)
    assert "do not represent the samples" in caplog.text


def test_a_library_that_is_mostly_active_is_compared_with_its_controls(quiet, moved):
    wells = quiet(controls=32, genes=352).wells()
    for start in range(7):
        wells = moved(wells, f"gene in {genes(range(start, 352, 10))}", 10, slice(start, start + 4))
    found = explore(wells)
    assert found.references["HeLa"].name == "controls"
    assert len(hits(found)) == pytest.approx(0.7 * 352, abs=8)


def test_a_gene_needs_two_reagents_that_agree(quiet, moved):
    wells = quiet(reagents=3).wells()
    one, two, opposed = genes(range(3, 360, 18)), genes(range(7, 360, 18)), genes([101])
    wells = moved(wells, f"gene in {one} and sirna.str.endswith('-2')", 15 * ZIGZAG)
    for at, gene in enumerate(two):
        wells = moved(wells, f"gene == '{gene}' and sirna != '{gene}-{at % 3 + 1}'", 8 * ZIGZAG)
    wells = moved(wells, f"gene in {opposed} and sirna.str.endswith('-1')", 8 * ZIGZAG)
    wells = moved(wells, f"gene in {opposed} and sirna.str.endswith('-2')", -8 * ZIGZAG)
    found = explore(wells)
    assert set(two) <= hits(found) and not hits(found) & {*one, *opposed}
    assert found.reagents.query("gene in @one and sirna.str.endswith('-2')")["hit"].all()
    assert (found.hits.query("gene in @two")["reagents_agreeing"] >= 2).all()


def test_one_wild_well_makes_no_hit(quiet, moved):
    wells = moved(quiet().wells(), "gene == 'G00100' and plate == 'P001'", 40 * ZIGZAG)
    found = explore(wells)
    assert not hits(found) and not found.wells["hit"].any()
    assert found.wells.query("gene == 'G00100'")["q"].min() < 0.05


def test_a_well_is_a_hit_if_its_replicates_agree_or_it_has_none(quiet, moved):
    for replicates in (1, 2):
        found = explore(moved(quiet(replicates=replicates).wells(), "gene == 'G00100'", 12 * ZIGZAG))
        assert found.wells.query("gene == 'G00100'")["hit"].tolist() == [True] * replicates


def test_a_hit_needs_the_stated_effect_size(quiet, moved):
    wells = moved(quiet().wells(), "gene == 'G00100'", 6 * ZIGZAG)
    assert hits(explore(wells)) == {"G00100"}
    demanding = explore(wells, Settings(min_effect=30))
    assert not hits(demanding) and demanding.hits["q"].min() < 0.05


def test_a_killer_is_toxic_and_has_no_mechanism_or_cluster(quiet, moved):
    wells = moved(quiet().wells(), f"gene in {genes([50, 150, 250])}", 12 * ZIGZAG)
    dead = wells.metadata["gene"] == "G00050"
    found = explore(with_metadata(wells, n_cells=wells.metadata["n_cells"].mask(dead, 3)))
    assert (found.wells["toxic"] == dead).all()
    assert list(found.hits.query("toxic")["gene"]) == ["G00050"] and hits(found) == {"G00150", "G00250"}
    of_well = cluster_hits(found).of_well
    assert set(wells.metadata["gene"][of_well.notna()]) == {"G00150", "G00250"}


def test_the_fitted_tail_goes_beyond_128_controls_and_holds_for_controls_left_out():
    random, p = np.random.default_rng(0), []
    for _ in range(12):
        squared = random.chisquare(8, 2128) * random.lognormal(0, 0.3, 2128)
        null = fit_null(squared[:128], with_hits=False)
        assert null.p(np.array([400.0])) < 1e-4
        p.append(null.p(squared[128:]))
    for cutoff in (0.05, 0.002):
        assert cutoff / 4 < (np.concatenate(p) < cutoff).mean() < 1.5 * cutoff


def test_a_row_that_was_dispensed_wrongly_is_reported_and_makes_no_hits(quiet, moved):
    wells = quiet(edge=0).wells()
    wells = moved(wells, well_position(wells.metadata["well"])[0] == 6, 6 * ZIGZAG)
    wells = moved(wells, "gene == 'G00300'", 8, slice(6, 12))
    assert len(hits(explore(wells, Settings(correct_position=False)))) > 15
    found = explore(wells)
    assert hits(found) == {"G00300"}
    assert (found.plates["row_effect"] > 3 * found.plates["column_effect"]).all()


def test_a_row_of_related_genes_recurs_on_its_replicate_and_a_fault_does_not(quiet, moved):
    wells = quiet(edge=0, genes=4 * 368).wells()
    row, plate = well_position(wells.metadata["well"])[0], wells.metadata["plate"]
    family = (row == 6) & plate.isin(["P001", "P002"]) & ~wells.is_control
    found = explore(moved(moved(wells, family, 8 * ZIGZAG), (row == 9) & (plate == "P003"), 8, slice(6, 12)))
    related = set(wells.metadata["gene"][family])
    assert related <= hits(found) and len(hits(found) - related) <= 3
    assert found.wells["hit"][(row == 9) & (plate == "P003")].sum() <= 1


def test_a_dose_series_along_a_row_is_not_taken_for_a_row_effect(quiet, moved):
    wells = quiet(edge=0).wells()
    row, column = well_position(wells.metadata["well"])
    series = (row == 6) & ~wells.is_control
    named = wells.metadata["gene"].mask(series, "drug")
    wells = with_metadata(wells, gene=named, concentration=np.where(series, column + 1.0, np.nan))
    found = explore(moved(wells, series, 8 * ZIGZAG))
    assert hits(found) == {"drug"} and found.treatments.query("gene == 'drug'")["hit"].all()


def test_plate_quality_tells_a_failed_plate_from_a_good_one(quiet, moved):
    wells = quiet().wells()
    named = wells.metadata["gene"].mask(wells.metadata["gene"].isin(genes(range(5, 368, 23))), "pos")
    wells = replace(with_metadata(wells, gene=named), design=replace(wells.design, positive=("pos",)))
    plates = explore(moved(wells, "gene == 'pos' and plate == 'P001'", 25 * ZIGZAG)).plates
    assert plates["z_prime"][0] > 0.4 and plates["ssmd"][0] > 5
    assert plates["z_prime"][1] < 0 and plates["ssmd"][1] < 2


def test_two_lines_differ_in_the_gene_that_acts_in_only_one(quiet, moved):
    both, only = "gene == 'G00100'", "gene == 'G00200'"
    first = moved(moved(quiet().wells(), both, 8 * ZIGZAG), only, 8 * ZIGZAG)
    second = moved(with_metadata(quiet(seed=1).wells(), cell_line="U2OS"), both, 8 * ZIGZAG)
    found = explore(joined([first, second]))
    top = line_differences(found.treatments, first.design).iloc[0]
    assert (top["gene"], top["cell_line_a"], top["hit_a"], top["hit_b"]) == ("G00200", "HeLa", True, False)
    assert top["difference"] > 3 and found.hits["gene"].is_unique


def test_useless_features_are_dropped_and_awkward_ones_make_no_hits(quiet):
    wells, random = quiet().wells(), np.random.default_rng(0)
    n, first = len(wells), wells.features["feature_1"]
    features = wells.features.assign(
        feature_1=first.mask(np.arange(n) % 9 == 0),
        copy=2 * first,
        constant=1.0,
        rare=np.where(np.arange(n) % 30 == 0, random.normal(size=n), np.nan),
        signed=random.normal(size=n),
        mostly_zero=random.poisson(0.1, n),
        long_above=random.lognormal(0, 1, n),
        long_below=100 - random.lognormal(0, 1, n),
    )
    features.loc[5, "signed"] = np.inf
    found = explore(replace(wells, features=features.astype(np.float32)))
    fates = found.features.set_index("feature")
    dropped = fates.query("fate != 'kept'")["fate"].to_dict()
    assert dropped == {
        "feature_1": "correlated",
        "constant": "constant or missing",
        "rare": "constant or missing",
    }
    assert fates.loc["long_above", "power"] < 1 < fates.loc["long_below", "power"]
    assert abs(found.z["long_below"].skew()) < 1 < abs(features["long_below"].skew()) / 3
    assert np.isfinite(found.wells["distance"]).all() and not hits(found)


@pytest.mark.parametrize(("missing", "tested"), [("impute", True), ("drop", False), ("mcar", False)])
def test_a_phenotype_with_a_missing_value_is_kept_by_default(quiet, moved, missing, tested):
    own = genes(range(10, 368, 40))
    wells = moved(quiet().wells(), f"gene in {own}", 8 * ZIGZAG)
    wells.features.loc[wells.metadata["gene"].isin(own), "feature_12"] = np.nan
    assert hits(explore(wells, Settings(missing=missing))) == (set(own) if tested else set())


def test_littles_test_is_uniform_when_values_go_missing_at_random():
    random = np.random.default_rng(0)
    tables = random.normal(size=(40, 200, 3)) + random.normal(size=(40, 200, 1))
    p = [little_mcar(np.where(random.random(table.shape) < 0.1, np.nan, table)) for table in tables]
    assert stats.kstest(p, "uniform").pvalue > 0.01
    table = tables[0]
    assert little_mcar(np.column_stack([table[:, :2], np.where(table[:, 0] > 1, np.nan, table[:, 2])])) < 1e-6


def test_the_order_of_the_wells_does_not_change_the_hits():
    wells = SimulatedScreen(genes=368, pathway_genes=6, features=12, effect=14).wells()
    mixed = wells.take(np.random.default_rng(0).permutation(len(wells)))
    first, second = (explore(own).hits.set_index("gene").sort_index() for own in (wells, mixed))
    pd.testing.assert_series_equal(first["distance"], second["distance"], rtol=0.1)
    assert (first["hit"] != second["hit"]).sum() <= 1


def test_too_few_wells_to_compare_with_are_refused(quiet):
    with pytest.raises(UserError, match=r"too few for reference=auto.*data\.control="):
        explore(quiet(genes=5, controls=2).wells())
