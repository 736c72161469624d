"""An analysis as tables, and as the files of an output folder."""

import hashlib
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
from filelock import FileLock

from moa_lightning.discovery import enrichment
from moa_lightning.discovery.analysis import Analysis
from moa_lightning.discovery.classify import TEST
from moa_lightning.discovery.summary import summarise
from moa_lightning.discovery.tallies import line_differences
from moa_lightning.errors import UserError, listing
from moa_lightning.files import read_json, write_json, write_table
from moa_lightning.screen.design import WELL

SUMMARY = "summary.json"


def tables(analysis: Analysis) -> dict[str, pd.DataFrame]:
    """By file name."""
    name = analysis.exploration.screen.design.perturbation
    found = _explored(analysis) | {
        "enrichment.csv": pd.DataFrame(columns=enrichment.COLUMNS),
        "ranking.csv": pd.DataFrame(columns=["class", name, "score", "p", "q"]),
    }
    if annotation := analysis.annotation:
        found["enrichment.csv"] = annotation.enrichment
        found["unmatched.csv"] = pd.DataFrame({name: annotation.sets.unmatched})
        found["classes.csv"] = annotation.classes.reset_index()
    if analysis.labelling and (model := analysis.classification):
        part = np.select([model.part == TEST, model.part > TEST], ["test", "train"], "")
        marks = {"training": model.part >= 0, "training_class": analysis.labelling.well_classes, "part": part}
        found["wells.csv"] = found["wells.csv"].assign(**marks)
        found |= {
            "confusion.csv": model.confusion,
            "search.csv": model.search,
            "importance.csv": model.importance,
        }
    if analysis.ranking and (findings := analysis.findings):
        found["ranking.csv"] = analysis.ranking.table
        found["well_scores.csv"] = _well_scores(analysis)
        found["hit_lists.csv"] = findings.hit_lists
        found["probabilities.csv"] = findings.probabilities
        found["probability_linkage.csv"] = findings.clustering.tree
    return found


def write_results(analysis: Analysis, out: Path | str) -> dict:
    """Returns the summary. It is written last: a folder without it is unfinished."""
    out = Path(out)
    before, staging = check_unedited(out), out / ".staging"
    shutil.rmtree(staging, ignore_errors=True)
    try:
        for name, table in tables(analysis).items():
            write_table(table, staging / name)
        for name, genes in _gene_lists(analysis).items():
            (staging / name).parent.mkdir(exist_ok=True)
            (staging / name).write_text("".join(f"{gene}\n" for gene in genes), encoding="utf-8")
        files = {path.relative_to(staging).as_posix(): _digest(path) for path in sorted(staging.rglob("*.*"))}
        summary = summarise(analysis) | {"files": files}
        write_json(summary, staging / SUMMARY)
        for name in [SUMMARY, *before]:
            (out / name).unlink(missing_ok=True)
        for name in [*files, SUMMARY]:
            (out / name).parent.mkdir(exist_ok=True)
            (staging / name).replace(out / name)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return summary


def check_unedited(out: Path) -> list[str]:
    """The files of an earlier run in `out`. One that the user has changed since is never written over."""
    try:
        written = read_json(out / SUMMARY)["files"] if (out / SUMMARY).exists() else {}
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{out / SUMMARY} is damaged, or not of moa-screen. Give another out=.") from error
    present = [path.relative_to(out).as_posix() for path in out.glob("**/*.*")] if written else []
    ours = [name for name in present if name in written]
    if edited := [name for name in ours if _digest(out / name) != written[name]]:
        raise UserError(
            f"{listing(edited, 3)} in {out} has been changed since it was written, and would be lost. Give "
            "another out=; to go on from an edited table, give it as classes= or clusters=."
        )
    return ours


def compare_classifiers(sweep: Path) -> Path:
    """Writes a row for each finished job under `sweep`, and returns the table's path."""
    rows = []
    with FileLock(sweep / ".classifiers.lock"):
        for path in sorted(sweep.glob(f"*/{SUMMARY}")):
            summary = read_json(path)
            if model := summary.get("classify"):
                test, chosen = model["test"].get(model["level"], {}), dict(model["classifier"])
                row = {"classifier": chosen.pop("type"), "inputs": summary["settings"]["inputs"]}
                row |= {key: test.get(key) for key in ("accuracy", "balanced_accuracy", "kappa", "n")}
                rows.append(
                    row | {"seconds": model["seconds"], "chosen": str(chosen), "job": path.parent.name}
                )
        write_table(pd.DataFrame(rows), sweep / "classifiers.csv")
    return sweep / "classifiers.csv"


def _explored(analysis: Analysis) -> dict[str, pd.DataFrame]:
    exploration, clusters = analysis.exploration, analysis.clusters
    design, labels = exploration.screen.design, clusters.clustering.labels
    hits = exploration.hits
    names = hits[design.perturbation].astype(object)
    strongest = np.argsort(-clusters.z.abs().to_numpy(), axis=1)[:, :3]
    moved = [
        "; ".join(f"{clusters.z.columns[at]} {z[at]:+.1f}" for at in own)
        for z, own in zip(clusters.z.to_numpy(), strongest, strict=True)
    ]
    keys = exploration.wells[[*WELL, design.perturbation, *([design.reagent] if design.reagent else [])]]
    found = {
        "wells.csv": exploration.wells.assign(cluster=clusters.of_well),
        "hits.csv": hits.assign(
            cluster=names.map(labels).convert_dtypes(),
            features=names.map(pd.Series(moved, labels.index, object)),
        ),
        "treatments.csv": exploration.treatments,
        "reagents.csv": exploration.reagents,
        "plates.csv": exploration.plates,
        "features.csv": exploration.features,
        "loadings.csv": exploration.loadings,
        "z_scores.parquet": pd.concat([keys, exploration.z], axis=1),
        "factors.parquet": pd.concat([keys, exploration.factors], axis=1),
        "clusters.csv": pd.concat([labels, clusters.z], axis=1).reset_index(names=design.perturbation),
        "linkage.csv": clusters.clustering.tree,
        "cluster_features.csv": clusters.features,
    }
    if exploration.treatments["cell_line"].nunique() > 1:
        found["line_differences.csv"] = line_differences(exploration.treatments, design)
    return found


def _well_scores(analysis: Analysis) -> pd.DataFrame:
    assert analysis.ranking and analysis.classification
    scores, model, design = (
        analysis.ranking.wells,
        analysis.classification,
        analysis.exploration.screen.design,
    )
    well, number = np.nonzero(~np.isnan(scores.median))
    table = analysis.exploration.wells[[*WELL, design.perturbation]].iloc[well]
    return table.assign(
        **{"class": np.array(model.classes, object)[number]},
        score=scores.median[well, number].astype(np.float32),
        se=scores.error[well, number].astype(np.float32),
        share=scores.share[well, number].astype(np.float32),
        p=analysis.ranking.well_p[well, number],
        n=scores.cells[well],
        training=model.part[well] >= 0,
    )


def _gene_lists(analysis: Analysis) -> dict[str, list[str]]:
    """One name a line, as STRING takes them."""
    labels, hits = analysis.clusters.clustering.labels, analysis.exploration.hits
    names = hits[analysis.exploration.screen.design.perturbation]
    lists = {f"cluster_{number}": own.index for number, own in labels.groupby(labels)}
    lists |= {"hits": names[hits["hit"]], "background": names[hits["p"].notna() & ~hits["toxic"]]}
    return {f"gene_lists/{name}.txt": list(genes) for name, genes in lists.items()}


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
