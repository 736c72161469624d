import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from moa_lightning import Design, UserError, cluster_profiles, enrich, read_gene_sets
from moa_lightning.discovery.clusters import defining_features
from moa_lightning.discovery.enrichment import match_genes
from moa_lightning.discovery.gene_sets import read_aliases
from moa_lightning.discovery.lists import classes_of_wells, read_classes, read_clusters
from moa_lightning.discovery.proposal import propose_classes

GENES = Design(perturbation="gene")
SETS = {"mitosis": ["PLK1", "SEPT2", "NA"], "splicing": ["SF3B1"]}
GMT = "mitosis\tfirst\tPLK1\tSEPT2\tNA\nsplicing\t\tSF3B1\n"


def groups(directions, size=12):
    noise = np.random.default_rng(0).normal(size=(len(directions) * size, 10))
    lengths = np.resize([6, 20], len(noise))[:, None]
    points = np.repeat(np.eye(10)[directions], size, axis=0) * lengths + noise / 2
    return pd.DataFrame(points, [f"g{number}" for number in range(len(points))])


def test_clusters_follow_direction_not_strength_and_name_their_features():
    profiles = groups([0, 1, 2, 3])
    labels = cluster_profiles(profiles).labels
    assert labels.nunique() == 4 and (labels.groupby(np.arange(48) // 12).nunique() == 1).all()
    best = defining_features(profiles, labels).groupby("cluster")["feature"].first()
    assert list(best[labels.iloc[::12]]) == [0, 1, 2, 3]
    assert cluster_profiles(profiles, n_clusters=2).labels.nunique() == 2


@pytest.mark.parametrize("n", [0, 1, 2, 5])
def test_a_handful_of_hits_is_one_cluster(n):
    assert list(cluster_profiles(groups([0])[:n]).labels) == [1] * n


@given(st.integers(0, 10_000))
def test_enrichment_is_fishers_test_against_the_genes_of_the_screen(seed):
    random, names = np.random.default_rng(seed), [f"g{number}" for number in range(40)]
    clusters = pd.Series(random.choice([1, 2, np.nan], 30), names[:30])  # ten genes are not in the screen
    sets = {f"set {n}": list(random.choice(names, 14)) for n in range(4)}
    sets["planted"] = [*clusters.index[clusters == 1][:7], *names[30:]]
    expected = {}
    for term, members in sets.items():
        for number in clusters.dropna().unique():
            inside, listed = (clusters == number).to_numpy(), clusters.index.isin(members)
            table = [[(a & b).sum() for a in (inside, ~inside)] for b in (listed, ~listed)]
            if listed.sum() >= 3:
                expected[number, term] = stats.fisher_exact(table, "greater").pvalue if table[0][0] > 1 else 1
    q = dict(zip(expected, stats.false_discovery_control(list(expected.values())), strict=True))
    found = enrich(clusters, sets).set_index(["cluster", "term"])
    assert found["p"].to_dict() == pytest.approx({key: p for key, p in expected.items() if p < 0.05})
    assert found["q"].to_dict() == pytest.approx({key: q[key] for key in found.index})


def test_old_symbols_are_listed_and_an_alias_table_maps_them(tmp_path):
    sets, screen = {"a": ["KMT2A", "CDK1", "KMT2D", "KMT2B"]}, ["MLL", "CDC2", "MLL2", "kmt2b"]
    assert match_genes(screen, sets).unmatched == ["CDC2", "MLL", "MLL2"]
    (tmp_path / "a.tsv").write_text(
        "symbol\tprevious\nKMT2A\tMLL, HRX\nCDK1\tCDC2\nKMT2D\tMLL2\nKMT2B\tMLL2\n"
    )
    matched = match_genes(screen, sets, read_aliases(tmp_path / "a.tsv"))
    assert matched.unmatched == ["MLL2"]  # it could be either of two genes
    assert matched.members(["a"]) == {"MLL", "CDC2", "kmt2b"}


def test_classes_hold_genes_of_both_cluster_and_term_and_alike_clusters_merge():
    profiles = groups([0, 1, 1, 2])
    clusters = pd.Series(np.arange(48) // 12 + 1, profiles.index)
    sets = {name: list(profiles.index[at : at + 8]) for name, at in [("a", 0), ("b", 12), ("c", 24)]}
    sets["a"].append("g47")
    matched = match_genes([*profiles.index, *map(str, range(200))], sets)
    classes = propose_classes(clusters, enrich(clusters, matched), matched, profiles)
    found = {name: set(own.index) for name, own in classes.groupby("class")}
    assert found == {"a": set(sets["a"][:8]), "b + c": {*sets["b"], *sets["c"]}}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.gmt", GMT.encode()),
        ("a.GMT.gz", gzip.compress(GMT.encode())),
        ("excel.txt", GMT.replace("\n", "\t\t\r\n").encode("utf-16")),
        ("semicolons.gmt", GMT.replace("\t", ";").encode("utf-8-sig")),
        ("quote.gmt", ("My sets\n\n" + GMT.replace("first", '5" end')).encode()),
        ("enrichr.txt", GMT.replace("PLK1", "PLK1,1.0").encode()),
        ("long.csv", b"Gene;Pathway\nPLK1;mitosis\nSEPT2;mitosis\nNA;mitosis\nSF3B1;splicing\nX;\n"),
    ],
)
def test_gene_sets_are_read_as_people_save_them(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read_gene_sets(tmp_path / name, GENES) == SETS


def test_a_table_of_compounds_and_mechanisms_serves_as_sets(tmp_path):
    (tmp_path / "moa.csv").write_text("pert_iname,moa\ntaxol,tubulin|mitosis\nnocodazole,tubulin\n")
    assert read_gene_sets(tmp_path / "moa.csv") == {"tubulin": ["taxol", "nocodazole"], "mitosis": ["taxol"]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("cut.gmt.gz", gzip.compress(GMT.encode() * 50)[:-12], "cut.gmt.gz cannot be read"),
        ("list.gmt", b"PLK1\nSEPT2\n", "holds no sets"),
        ("other.csv", b"a,b\n1,2\n", "needs a column headed gene"),
    ],
)
def test_a_file_that_holds_no_gene_sets_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_gene_sets(tmp_path / name, GENES)


def test_classes_join_by_perturbation_or_by_well(tmp_path, quiet, caplog):
    wells, path = quiet(genes=20, controls=0).wells(), tmp_path / "classes.csv"

    def joined(text):
        path.write_text(text)
        found = classes_of_wells(read_classes(path, wells.design), wells)
        return found.set_axis(wells.metadata["plate"] + wells.metadata["well"]).dropna().to_dict()

    assert joined("Mine\n\nPerturbation;Class\n g00001 ;big\nG00002;\n2-Sep;Big\n").keys() == {
        "P001A02",
        "P002A02",
    }
    assert "2-Sep" in caplog.text
    assert joined("Plate,Well,class\np002,a3,'=small\n") == {"P002A03": "=small"}
    with pytest.raises(UserError, match="more than one class to G00001"):
        joined("gene,class\nG00001,big\nG00001,small\n")
    with pytest.raises(UserError, match="Nothing in classes= is in the screen: TP53"):
        joined("gene,class\nTP53,big\n")
    with pytest.raises(UserError, match="needs a column headed class"):
        joined("G00001,big\nG00002,big\n")


def test_a_class_may_be_given_to_one_reagent_of_a_gene(tmp_path, quiet):
    wells = quiet(genes=20, reagents=3).wells()
    (tmp_path / "classes.csv").write_text("gene,siRNA,class\nG00001,G00001-2,big\n")
    found = classes_of_wells(read_classes(tmp_path / "classes.csv", wells.design), wells)
    assert list(wells.metadata["sirna"][found.notna()]) == ["G00001-2"] * 2


def test_clusters_are_read_from_an_edited_table_of_hits(tmp_path):
    (tmp_path / "hits.csv").write_text("gene,hit,cluster\nA,TRUE,1.0\nB,FALSE,1\nC,True,\nD,True,2\n")
    assert read_clusters(tmp_path / "hits.csv", GENES).to_numpy().tolist() == [["A", 1], ["D", 2]]
