"""The figures are those that scripts/score_screen.py prints."""

import runpy
from pathlib import Path

import pytest

from moa_lightning import Design, open_screen
from moa_lightning.discovery.explore import explore


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(Path(__file__).parents[2] / "scripts/score_screen.py")


def test_a_sirna_screen_with_its_controls_in_one_column(real_data, script):
    found = script["schibler_wells"](real_data)
    assert found["sikiller wells that are toxic"] >= 0.95
    assert 0.01 <= found["library genes that are hits"] <= 0.15
    assert found["library wells that are hits"] < 0.15 < 0.5 < found["sibrd4 wells that are hits"]
    assert found["sibrd4: q"] < 0.05
    assert found["roundness per siRNA: Spearman with the authors' scores"] >= 0.8


def test_lmna_is_found_from_its_library_wells(real_data, script):
    cells = script["columbus"](real_data / "schibler_cells", Design("phenotype", "gene", "oligo", ("siNEG",)))
    found = script["schibler_cells"](cells, seed=0)
    assert (
        found["rank of LMNA for lamin A loss"] == 1 and found["its score"] > found["the next highest score"]
    )
    assert found["other genes with q < 0.05"] <= 0.1


def test_clusters_of_crispr_hits_recover_known_pathways(real_data, script):
    found = script["periscope"](real_data)
    assert found["ribosome biogenesis: q"] < 1e-6 and found["mitochondrial translation: q"] < 1e-6


def test_mock_wells_apart_from_the_library_do_not_make_every_gene_a_hit(real_data):
    design = Design(perturbation="gene", control=("mock",))
    assert (
        0.05
        < explore(open_screen(real_data / "idr0028_two_lines/wells.csv.gz", design)).hits["hit"].mean()
        < 0.5
    )


def test_a_few_active_compounds_on_each_plate_are_compared_with_dmso(real_data):
    folder = real_data / "bbbc021_wells"
    found = explore(open_screen(folder / "profiles.csv.gz", platemap=folder / "platemap.csv"))
    assert [choice.name for choice in found.references.values()] == ["controls"]
    assert found.hits["hit"].mean() > 0.8
