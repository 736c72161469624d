"""The report of moa-predict."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from moa_lightning.errors import listing
from moa_lightning.report.canvas import number, panels
from moa_lightning.report.charts import Axes, Scale, bars
from moa_lightning.report.colours import BLUE, GREY, MUTED, Mark, Ramp, marks
from moa_lightning.report.heatmaps import count_maps, plate_maps
from moa_lightning.report.outputs import Outputs, is_one_of, read_record, shown
from moa_lightning.report.page import Page, counted
from moa_lightning.report.pictures import Stains, strip
from moa_lightning.screen.design import WELL

# The calls that are not a class.
VERDICTS = {
    "unknown": ("active but like no known class", Mark(MUTED, square=True)),
    "toxic": ("toxic", Mark("#7a1f00", square=True)),
    "too_few_cells": ("with too few cells to tell", Mark(GREY, square=True)),
    "inactive": ("inactive", Mark(GREY)),
}
RESPONSES = {
    "distance": ("distance", "The distance from the controls, where 1 is a typical control well."),
    "relative_count": ("cell count", "The cell count, where 1 is that of the controls."),
}
MOST_CURVES, MOST_CALLS = 20, 30


def predict_page(folder: Path) -> Page:
    summary = read_record(folder / "summary.json")
    outputs = Outputs(folder, name := summary["design"]["perturbation"])
    subtitle = f"moa-predict · {summary['model']} · run {Path(summary['run']).name}"
    page = Page(
        f"{'Calls' if summary['classes'] else 'Embeddings'} for {summary['data']}",
        subtitle,
        summary["simulated"],
    )
    columns = [*WELL, name, "concentration", "call", "q", "distance", "relative_count", "n_cells"]
    wells = outputs.table("predictions/well.csv", columns)
    _findings(page, summary)
    if summary["classes"]:
        samples = wells[~is_one_of(wells[name], summary["design"]["control"])]
        if len(samples) and wells["q"].isna().all():
            page.warnings.append(
                "There are too few control wells to test activity, so nothing is called inactive."
            )
        _calls(page, outputs, summary, samples)
        _dose_response(page, outputs, samples)
        page.section("Plates", "Grey wells have no value. Point at a well to see its treatment and call.")
        tips = outputs.treatments(wells) + ", " + wells["call"]
        distances = plate_maps(wells, wells["distance"], Ramp.fitted("distance", wells["distance"]), tips)
        page.figure("plates_distance", distances, RESPONSES["distance"][1])
        page.figure("plates_count", count_maps(wells, tips), RESPONSES["relative_count"][1])
        _examples(page, outputs, wells)
    page.section("Replicates")
    replicates = outputs.table("replicates.csv").rename(columns={"map": "mean_average_precision"})
    page.table(
        shown(replicates, list(replicates)),
        "How well a treatment's wells find one another among the controls: 1 is always.",
    )
    return page


def _unit(summary: dict[str, Any]) -> tuple[str, dict[str, int]]:
    """Compounds where the plate map names them, and wells where it does not."""
    calls = summary["calls"]
    return (
        (summary["design"]["perturbation"], calls["compounds"])
        if calls.get("compounds")
        else ("well", calls.get("well", {}))
    )


def _findings(page: Page, summary: dict[str, Any]) -> None:
    extent = f"{counted(summary['n_wells'], 'well')} on {counted(summary['n_plates'], 'plate')}"
    if not summary["classes"]:
        page.findings.append(f"{extent} were embedded. The model has no classes, so there are no calls.")
        page.findings.append("embeddings.parquet is a feature table that moa-train and moa-screen can read.")
    else:
        unit, calls = _unit(summary)
        classed = {call: n for call, n in calls.items() if call not in VERDICTS}
        parts = [f"{sum(classed.values()):,} like a known class"]
        parts += [f"{calls[call]:,} {words}" for call, (words, _) in VERDICTS.items() if calls.get(call)]
        page.findings.append(f"Of {counted(sum(calls.values()), unit)}: {', '.join(parts)}.")
        page.numbers["like a known class"] = f"{sum(classed.values()):,}"
        page.numbers |= {call: f"{calls.get(call, 0):,}" for call in ("unknown", "toxic", "inactive")}
        if classed:
            commonest = sorted(classed, key=lambda call: -classed[call])
            page.findings.append(
                f"The classes: {listing([f'{call} ({classed[call]:,})' for call in commonest], 6)}."
            )
        rules = summary["rules"]
        page.findings.append(
            f"This rests on {extent}, of which {summary['n_control_wells']:,} are controls. Active means "
            f"q up to {rules['fdr']:g}; toxic means under {rules['toxic_below']:.0%} of the controls' cells. "
            "Each cell line is counted apart."
        )
        if summary["new_cell_lines"]:
            page.warnings.append(
                f"The model was not trained on {listing(summary['new_cell_lines'], 6)}. On a new cell line, "
                "classes are less often right and probabilities are too sure."
            )
        if not summary["calibrated"]:
            page.findings.append("The probabilities are not calibrated: take them as a ranking.")
    page.numbers["wells"] = f"{summary['n_wells']:,}"
    if summary["replicate_map"] is not None:
        page.numbers["replicates' mean average precision"] = f"{summary['replicate_map']:.2f}"


def _active_first(table: pd.DataFrame) -> pd.DataFrame:
    place = table["call"].map({call: n for n, call in enumerate(VERDICTS, 1)}).fillna(0)
    return table.assign(place=place).sort_values(["place", "q"])


def _calls(page: Page, outputs: Outputs, summary: dict[str, Any], wells: pd.DataFrame) -> None:
    name, (unit, calls) = outputs.perturbation, _unit(summary)
    page.section("Calls")
    if calls:
        counts = pd.Series(calls).nlargest(MOST_CALLS).rename_axis("name").reset_index(name="value")
        counts["series"] = np.where(counts["name"].isin(list(VERDICTS)), "no class", "class")
        page.figure(
            "calls",
            bars(counts.sort_values("series", kind="stable"), f"{unit}s", {"class": BLUE, "no class": GREY}),
            "",
        )
    doses = ["lowest_active_concentration", "lowest_toxic_concentration", "n_doses", "n_active", "n_agreeing"]
    measures = ["distance", "relative_count", "nearest", "similarity", "n_wells"]
    for file, keys, columns, each in [
        ("compounds.csv", [name], doses, name),
        ("predictions/treatment.csv", [name, "concentration"], measures, "treatment"),
    ]:
        table = outputs.table(file)
        table = table[~is_one_of(table[name], summary["design"]["control"])]
        # The probability of the class that was called. The other calls have none.
        own = table[[f"p_{label}" for label in summary["classes"]]].to_numpy(float)
        called = pd.Index(summary["classes"]).get_indexer(table["call"])
        table = table.assign(probability=np.where(called < 0, np.nan, own[np.arange(len(own)), called]))
        table = shown(
            _active_first(table), ["cell_line", *keys, "call", "probability", "q", "label", *columns]
        )
        page.table(table, f"Each {each}, from {file}.")
    unnamed = _active_first(wells[wells[name].isna()])
    page.table(
        shown(unnamed, list(wells)), "Wells that the plate map does not name, from predictions/well.csv."
    )


def _dose_response(page: Page, outputs: Outputs, wells: pd.DataFrame) -> None:
    keys, dosed = ["cell_line", outputs.perturbation], wells[wells["concentration"].astype(float) > 0]
    treatments = outputs.table("predictions/treatment.csv", [*keys, "concentration", "call"])
    series = dosed.groupby(keys).agg(doses=("concentration", "nunique"), distance=("distance", "max"))
    series = outputs.table("compounds.csv", [*keys, "call"]).merge(series[series["doses"] > 1], on=keys)
    if series.empty:
        return
    # The calls take turns, each giving its strongest compound.
    series = series.sort_values("distance", ascending=False)
    series = series.assign(
        turn=series.groupby("call").cumcount() + len(series) * series["call"].isin(["inactive"])
    )
    chosen = series.nsmallest(MOST_CURVES, "turn").sort_values(["call", *keys])[keys]
    dosed, treatments = chosen.merge(dosed, on=keys), chosen.merge(treatments, on=keys)
    present = set(treatments["call"])
    legend = marks(sorted(present - set(VERDICTS))) | {
        call: VERDICTS[call][1] for call in VERDICTS if call in present
    }
    page.section(
        "Dose and response",
        f"{len(chosen)} of {len(series):,} dose series: the strongest of each call. Small dots are wells. "
        "Large ones are medians, coloured by that dose's call.",
    )
    for measure, (label, caption) in RESPONSES.items():
        if dosed[measure].isna().all():
            continue
        y, plots = Scale([0, 1.2, dosed[measure].max()], 100, label, pad=0.06), []
        for (line, compound), own in dosed.groupby(keys, sort=False):
            medians = own.groupby([*keys, "concentration"], as_index=False)[measure].median()
            medians = medians.merge(treatments, on=[*keys, "concentration"])
            doses, ends = (
                np.log10(medians["concentration"]),
                medians["concentration"].iloc[[0, len(medians) // 2, -1]],
            )
            x = Scale(doses, 130, pad=0.08).marked({np.log10(dose): number(dose) for dose in ends})
            plots.append(
                axes := Axes(x, y, f"{compound} · {line}" if series["cell_line"].nunique() > 1 else compound)
            )
            axes.line([0, x.length], [axes.y(1)] * 2, GREY, dashed=True)
            axes.points(np.log10(own["concentration"]), own[measure], Mark(GREY), 3)
            axes.curve(doses, medians[measure], Mark(GREY))
            for call, rows in medians.groupby("call"):
                axes.points(doses[rows.index], rows[measure], legend.get(call, Mark(MUTED)), 9, rows["call"])
        (canvas := panels(plots, width=1000, gap=8)).legend(legend)
        page.figure(f"dose_{measure}", canvas, f"{caption} Concentration runs across, on a log scale.")


def _examples(page: Page, outputs: Outputs, wells: pd.DataFrame) -> None:
    if not (path := outputs.folder / "examples.npz").exists():
        return
    with np.load(path) as arrays:
        crops, rows, is_control, channels = (
            arrays[name] for name in ("crops", "well", "is_control", "channels")
        )
    stains, pictures = Stains(list(crops), channels.tolist()), []
    wells = wells.iloc[np.unique(rows)]
    for row, well in wells.assign(treatment=outputs.treatments(wells)).sort_values("call").iterrows():
        sides = [[*map(stains.colour, crops[(rows == row) & (is_control == side)])] for side in (False, True)]
        place = f"{well['plate']} {well['well']}"
        pictures.append(strip(sides, f"{well['treatment'] or place}: {well['call']}", place, tile=86))
    page.section(
        "Example cells", "Random cells of the strongest wells, each above control cells, all at one contrast."
    )
    page.gallery(pictures, "", stains.legend)
