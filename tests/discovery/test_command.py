import errno
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock

from moa_lightning.discovery import results
from moa_lightning.discovery.simulate import SimulatedScreen

SCREEN = SimulatedScreen(
    genes=150, reagents=2, replicates=1, features=8, cells=40, pathways=2, pathway_genes=9, effect=16
)
QUICK = ["search=1", "sample=1000"]
LINEAR = [*QUICK, "model=linear"]


def blocks(language):
    page = (Path(__file__).parents[2] / "docs/genetic-screen.md").read_text(encoding="utf-8")
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The files that the guide speaks of."""
    folder, maps = tmp_path_factory.mktemp("screen"), []
    (folder / "export").mkdir()
    for plate in SCREEN.plates():
        table = plate.metadata[["plate", "well"]].join(plate.features)
        table.to_csv(folder / "export" / f"{table['plate'][0]}.csv", index=False)
        maps.append(plate.metadata[["plate", "well", "gene", "sirna"]].drop_duplicates())
    pd.concat(maps).to_csv(folder / "platemap.csv", index=False)
    sets = SCREEN.truth.dropna().query("pathway.str.startswith('path')").groupby("pathway")["gene"]
    (folder / "go.gmt").write_text(
        "".join("\t".join([f"={name}", "", *own[:7]]) + "\n" for name, own in sets)
    )
    (folder / "screen.yaml").write_text(blocks("yaml"))
    return folder


@pytest.fixture
def run(command, folder, tmp_path, monkeypatch):
    monkeypatch.setattr("moa_lightning.cli.screen.end_with_report", str)  # the guide's runs draw theirs

    def run(*arguments, out="out"):
        command("moa-screen", "job=screen.yaml", *arguments, f"out={tmp_path / out}", cwd=folder)
        return tmp_path / out

    return run


@pytest.fixture(scope="module")
def guide(folder, run_guide):
    run_guide("genetic-screen.md", folder, {"moa-screen": QUICK})
    return folder / "runs"


def summary(out):
    return json.loads((out / "summary.json").read_text())


def contents(out):
    return {path.name: path.read_bytes() for path in out.glob("*.csv")}


def refusal(capsys, run, *arguments):
    with pytest.raises(SystemExit):
        run(*arguments)
    return capsys.readouterr().err


def test_the_guide_writes_the_files_of_the_contract(guide):
    wanted = {
        "wells": {"plate", "well", "gene", "sirna", "distance", "p", "q", "hit", "toxic", "cluster"},
        "hits": {"gene", "hit", "effect", "replicates_agreeing", "reagents_agreeing", "relative_count"},
        "plates": {"plate", "z_prime", "ssmd", "replicate_correlation", "row_effect", "column_effect"},
        "enrichment": {"cluster", "term", "p", "q"},
        "ranking": {"class", "gene", "score", "p", "q"},
    }
    tables = {name: pd.read_csv(guide / "first" / f"{name}.csv") for name in wanted}
    for name, table in tables.items():
        assert len(table) and wanted[name] <= set(table)
    assert sorted(tables["hits"]["gene"]) == list(SCREEN.truth["gene"])
    assert set(tables["ranking"]["class"]) == {"'=pathway 1", "'=pathway 2"}  # text, to a spreadsheet
    listed = (guide / "first/gene_lists/cluster_1.txt").read_text().split()
    assert listed == list(tables["hits"].query("cluster == 1")["gene"])


def test_the_proposed_classes_given_back_repeat_the_ranking(guide):
    assert summary(guide / "second")["classify"]["classes_from"] == "file"
    assert contents(guide / "second")["ranking.csv"] == contents(guide / "first")["ranking.csv"]


def test_one_sweep_gives_the_papers_table_of_classifiers(guide):
    table = pd.read_csv(guide / "table/classifiers.csv").set_index(["classifier", "inputs"])
    assert table.index.is_unique and table.index.levshape == (3, 3) and len(table) == 9
    assert (table["kappa"] > 0.2).all() and table["accuracy"].nunique() > 4


def test_edited_clusters_and_wells_are_gone_on_from(guide, run, tmp_path):
    hits, wells = pd.read_csv(guide / "first/hits.csv"), pd.read_csv(guide / "first/wells.csv")
    hits.assign(cluster=hits["cluster"] + 100).to_csv(tmp_path / "hits.csv", sep=";", index=False)
    wells["training_class"] = wells["training_class"].replace("'=pathway 1", "mine")
    wells.to_csv(tmp_path / "wells.csv", index=False)
    out = run(f"clusters={tmp_path}/hits.csv", f"classes={tmp_path}/wells.csv", *LINEAR)
    assert pd.read_csv(out / "enrichment.csv")["cluster"].min() > 100
    assert summary(out)["classify"]["classes"] == ["negative", "=pathway 2", "mine"]


def test_with_no_hits_and_no_classes_it_stops_and_says_why(run, capsys):
    out = run("min_effect=500")
    assert "No cluster is enriched" in capsys.readouterr().out
    assert pd.read_csv(out / "ranking.csv").empty and pd.read_csv(out / "enrichment.csv").empty


def test_an_edited_table_is_not_written_over(run, capsys):
    out = run("stop_after=B")
    before = contents(out)
    assert contents(run("stop_after=B")) == before
    (out / "classes.csv").write_text("gene,class\nG00001,mine\n")
    assert "classes.csv" in refusal(capsys, run, "stop_after=B")
    assert (out / "classes.csv").read_text() == "gene,class\nG00001,mine\n"


def test_a_full_disk_leaves_the_finished_run_as_it_was(run, capsys, monkeypatch):
    out = run("stop_after=A")
    before = contents(out), summary(out)

    def full(content, path):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(results, "write_json", full)
    assert "disk is full" in refusal(capsys, run, "stop_after=A")
    assert (contents(out), summary(out)) == before and not (out / ".staging").exists()


def test_a_run_stopped_while_its_files_are_moved_in_is_not_taken_for_whole(run, capsys, monkeypatch):
    out, move = run("stop_after=A"), Path.replace
    before = contents(out)

    def interrupted(self, target):
        if target == out / "plates.csv":
            raise KeyboardInterrupt
        return move(self, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", interrupted)
        refusal(capsys, run, "stop_after=A")
    assert not (out / "summary.json").exists()
    assert contents(run("stop_after=A")) == before


def test_a_second_job_on_the_same_folder_is_refused(run, capsys, tmp_path):
    with FileLock(tmp_path / "out/.lock"):
        assert "Another process" in refusal(capsys, run)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("reference=control", "Did you mean controls?"),
        ("fdr=5", "from 0 to below 1"),
        ("model=resnet18", "works on features"),
        ("classes=clases.csv", "clases.csv"),
        ("classes=platemap.csv", "needs a column headed class"),
        ("data.perturbation=sirna", "neg"),
    ],
)
def test_a_mistake_ends_in_one_line(run, capsys, argument, message):
    assert message in refusal(capsys, run, argument)


def test_a_missing_file_is_told_before_pandas_is_imported():
    code = "import atexit, sys; atexit.register(lambda: print(*sys.modules))\n"
    code += "from moa_lightning.cli.screen import main; main()"
    done = subprocess.run([sys.executable, "-c", code, "data.path=nowhere"], capture_output=True, text=True)
    assert "nowhere" in done.stderr and "hydra" in done.stdout
    assert not np.isin(["pandas", "sklearn", "torch"], done.stdout.split()).any()


def test_the_guides_python_runs(folder, monkeypatch):
    monkeypatch.chdir(folder)
    exec(blocks("python"), names := {})
    assert names["ranking"]["hit"].any() and summary(folder / "runs/python")["stopped"] is None
