"""The report of moa-screen: the hits, and what they have in common."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from moa_lightning.errors import listing
from moa_lightning.report import screen_classes
from moa_lightning.report.charts import Axes, Scale, bars, scatter
from moa_lightning.report.colours import BLUE, DIVERGING, GREEN, GREY, RED, Mark, Ramp
from moa_lightning.report.heatmaps import clustered, count_maps, heatmap, plate_maps
from moa_lightning.report.outputs import Outputs, is_one_of, read_record, shown
from moa_lightning.report.page import Page, counted
from moa_lightning.screen.design import PLATE, WELL

KINDS = {
    "sample": Mark(GREY),
    "negative control": Mark(BLUE),
    "positive control": Mark(GREEN, True),
    "hit": Mark(RED),
}
Z_SCORE, LOADING = Ramp("z-score", -6, 6, DIVERGING), Ramp("loading", -1, 1, DIVERGING)
MOST_FEATURES, MOST_FACTORS, MOST_TERMS = 60, 20, 24  # in a figure


def screen_page(folder: Path) -> Page:
    summary = read_record(folder / "summary.json")
    found, outputs = summary["explore"], Outputs(folder, summary["design"]["perturbation"])
    title = f"A screen of {counted(found['perturbations'], outputs.perturbation)}"
    page = Page(title, f"moa-screen · {counted(found['plates'], 'plate')}", summary["simulated"])
    # The page has its own mark for simulated data.
    page.findings = summary["findings"][int(summary["simulated"]) :]
    page.numbers = {name: f"{found[name]:,}" for name in ("hits", "toxic", "clusters", "wells", "factors")}
    if not found["has_cell_counts"]:
        page.warnings.append("There are no cell counts, so a well whose cells died can pass for a hit.")
    columns = [*WELL, outputs.perturbation, "concentration", "distance", "hit", "relative_count"]
    wells = outputs.table("wells.csv", columns)
    _hits(page, outputs, wells, summary["design"])
    _plates(page, outputs, wells)
    _factors(page, outputs, found)
    _clusters(page, outputs)
    _enrichment(page, outputs, summary["settings"]["fdr"])
    screen_classes.classifier(page, outputs, summary["classify"])
    screen_classes.ranking(page, outputs, summary["classify"])
    return page


def _hits(page: Page, outputs: Outputs, wells: pd.DataFrame, design: dict[str, Any]) -> None:
    name, hits = outputs.perturbation, outputs.table("hits.csv")
    page.section("Hits")
    wells = wells.sort_values(WELL, ignore_index=True)
    conditions = [
        is_one_of(wells[name], design["control"]),
        is_one_of(wells[name], design["positive"]),
        wells["hit"],
    ]
    kinds = np.select(conditions, list(KINDS)[1:], "sample")
    x = Scale(wells.index, 860, "wells, plate after plate", pad=0.005).whole_numbers()
    axes, tips = Axes(x, Scale(np.append(wells["distance"], 0), 240, "distance")), outputs.treatments(wells)
    for start in wells.drop_duplicates(PLATE).index[1:200]:
        axes.line([x(start - 0.5)] * 2, [0, 240], "#e8ebef")
    for kind, mark in KINDS.items():
        own = wells[kinds == kind]
        named = tips[own.index] + " · " + own["plate"] + " " + own["well"] if kind != "sample" else ()
        axes.points(own.index, own["distance"], mark, 5 if len(wells) < 5000 else 3, named)
    axes.legend({kind: mark for kind, mark in KINDS.items() if (kinds == kind).any()})
    page.figure("distances", axes, "Each well's distance from the reference. Toxic wells have none.")
    if hits["hit"].any():
        best = hits[hits["hit"]].head(15).rename(columns={name: "name", "effect": "value"})
        page.figure("strongest", bars(best, "effect"), "The surest hits, in order of q.")
    tested = hits.dropna(subset=["effect", "q"])
    if len(tested):
        surprise = -np.log10(tested["q"].clip(1e-300)).rename("−log10 q")
        kind = tested["hit"].map({True: "hit", False: "sample"})
        page.figure(
            "volcano", scatter(tested["effect"], surprise, kind, tested[name], "", KINDS), f"Each {name}."
        )
    counts = [
        "replicates",
        "replicates_agreeing",
        *(["reagents", "reagents_agreeing"] if design["reagent"] else []),
    ]
    columns = [
        name,
        "cell_line",
        "concentration",
        "hit",
        "effect",
        "q",
        *counts,
        "relative_count",
        "toxic",
        "cluster",
    ]
    hits["features"] = hits["features"].where(hits["hit"])
    page.table(
        shown(hits, [*columns, "features"]),
        f"Each {name}, from hits.csv, with a hit's most changed features.",
    )
    differences = outputs.table("line_differences.csv")
    if len(differences):
        page.section("Cell lines")
        differences = differences[differences["hit_a"].eq(True) | differences["hit_b"].eq(True)]
        page.table(differences.head(5000), "Hits in either of two lines, from line_differences.csv.")


def _plates(page: Page, outputs: Outputs, wells: pd.DataFrame) -> None:
    page.section("Plates", "Grey wells have no value. Point at a well to see what it got.")
    tips, ramp = outputs.treatments(wells), Ramp.fitted("distance", wells["distance"], from_zero=False)
    page.figure(
        "plates_distance",
        plate_maps(wells, wells["distance"], ramp, tips),
        "The distance from the reference. Stripes or a bright rim are signs of an artefact.",
    )
    page.figure("plates_count", count_maps(wells, tips), "The cell count, where 1 is that of the reference.")
    plates = outputs.table("plates.csv")
    page.table(
        shown(plates, list(plates)),
        "Quality, from plates.csv. Effects of position are in standard deviations.",
    )


def _factors(page: Page, outputs: Outputs, found: dict[str, Any]) -> None:
    page.section(
        "Factors",
        f"Of {counted(found['features'], 'feature')}, {found['features_kept']:,} were kept, and reduced to "
        f"{counted(found['factors'], 'factor')}. Distances are measured in these.",
    )
    loadings = outputs.table("loadings.csv")
    if loadings.shape[1] > 1 and len(loadings):
        loadings = loadings.set_index("feature").iloc[:, :MOST_FACTORS]
        size = loadings.abs().to_numpy()
        own = pd.DataFrame({"factor": size.argmax(axis=1), "size": -size.max(axis=1)}).sort_values("size")
        own = own.assign(turn=own.groupby("factor").cumcount()).nsmallest(MOST_FEATURES, "turn")
        table = loadings.iloc[own.sort_values(["factor", "size"]).index].T.rename_axis(columns=None)
        canvas = heatmap(table.rename(lambda name: name.replace("_", " ")), LOADING, size=(840, 300))
        canvas.colour_bar(LOADING)
        page.figure(
            "loadings",
            canvas,
            "The features that weigh most in the leading factors. All are in loadings.csv.",
        )
    features = outputs.table("features.csv", ["feature", "fate", "missing"])
    page.table(features[features["fate"] != "kept"], "Features that were not kept, and why.")


def _clusters(page: Page, outputs: Outputs) -> None:
    table = outputs.table("clusters.csv")
    if table.empty:
        return
    z = table.set_index(outputs.perturbation).drop(columns="cluster").rename_axis(None)
    z = z[z.abs().mean().nlargest(MOST_FEATURES).index]
    # Features that move together stand together.
    z = z.iloc[:, np.argsort(np.linalg.svd(z.fillna(0).clip(-10, 10), full_matrices=False)[2][0])]
    linkage = outputs.table("linkage.csv").to_numpy(float)
    canvas = clustered(z, linkage, Z_SCORE, table["cluster"])
    page.section("Clusters")
    page.figure(
        "clusters",
        canvas,
        f"{len(linkage) + 1:,} hits by their {z.shape[1]} most changed features. Numbers are clusters.",
    )
    telling = outputs.table("cluster_features.csv").groupby("cluster").head(3)
    telling["features"] = telling["feature"] + telling["z"].map(" {:+.1f}".format)
    about = telling.groupby(["cluster", "size"])["features"].agg("; ".join).reset_index()
    members = table.groupby("cluster")[outputs.perturbation].agg(lambda names: ", ".join(names[:8]))
    page.table(about.assign(strongest_members=about["cluster"].map(members)), "What sets each cluster apart.")


def _enrichment(page: Page, outputs: Outputs, fdr: float) -> None:
    table = outputs.table("enrichment.csv")
    if table.empty:
        return
    page.section("Enrichment")
    best = (
        table[table["q"] < fdr]
        .groupby("cluster")
        .head(3)
        .head(MOST_TERMS)
        .sort_values("cluster", kind="stable")
    )
    if len(best):
        names = best["cluster"].astype(str) + ": " + best["term"]
        found = pd.DataFrame({"name": names, "value": -np.log10(best["q"].clip(1e-300))})
        page.figure(
            "enrichment", bars(found, "−log10 q"), f"Each cluster's best gene sets, with q below {fdr:g}."
        )
    else:
        page.text(f"No gene set is enriched in any cluster at q below {fdr:g}.")
    table = table.head(1000).drop(columns=["background", "p"]).astype({"fold": float})
    genes = [listing(names.split("|"), 15) for names in table["genes"]]
    page.table(table.assign(genes=genes), "The best rows of enrichment.csv.")
    if len(unmatched := outputs.table("unmatched.csv")):
        names = listing(unmatched[outputs.perturbation], 20)
        page.text(f"In no gene set, and listed in unmatched.csv: {names}. Old symbols need aliases=.")
