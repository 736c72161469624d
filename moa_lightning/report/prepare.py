"""The report of moa-prepare: what a store holds, and what was left out of it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from moa_lightning.errors import listing
from moa_lightning.report import prepare_pictures
from moa_lightning.report.colours import VIRIDIS, Ramp
from moa_lightning.report.heatmaps import plate_maps
from moa_lightning.report.outputs import is_one_of, shown, treatment_names
from moa_lightning.report.page import Page, counted
from moa_lightning.screen.crops import Geometry
from moa_lightning.screen.design import PLATE, WELL, Design
from moa_lightning.screen.store import Plate, Store

MANY_LEFT_OUT = 0.1  # of a plate's fields
TEXTS, MEASURES = ["well", "site", "image", "flag"], ["concentration", "n_cells", "blur", "saturation"]


def prepare_page(folder: Path, design: Design) -> Page:
    store = Store(folder)
    plates, geometry = store.plates(), store.geometry
    page = Page(folder.resolve().name, "moa-prepare", store.simulated)
    if not plates:
        page.findings.append("The store has no finished plate yet.")
        return page
    fields = _fields(plates, design)
    first = dict.fromkeys(["treatment", "perturbation", "concentration", "control"], "first")
    wells = fields.groupby(WELL, as_index=False, sort=False).agg(
        {"n_cells": "sum", "blur": "max", "saturation": "max", "left_out": "all"} | first
    )
    wells["n_cells"] = wells["n_cells"].mask(wells["left_out"])
    _findings(page, geometry, fields, wells)
    _plates(page, fields, wells)
    _left_out(page, fields)
    prepare_pictures.fields_with_nuclei(page, plates, geometry, fields)
    prepare_pictures.illumination(page, plates, geometry)
    prepare_pictures.crops(page, plates, geometry, wells)
    return page


def _fields(plates: list[Plate], design: Design) -> pd.DataFrame:
    """A row for each field, or for each well of pre-cut crops."""
    texts, tables = list(dict.fromkeys([*TEXTS, design.perturbation, design.label])), []
    for plate in plates:
        imaged = (plate.folder / "fields.parquet").exists()
        wanted = (
            [*texts, *MEASURES, "left_out"] if imaged else ["well", *texts[len(TEXTS) :], "concentration"]
        )
        with pq.ParquetFile(plate.folder / ("fields.parquet" if imaged else "cells.parquet")) as file:
            table = file.read([name for name in wanted if name in file.schema_arrow.names]).to_pandas()
        if not imaged:
            table = table.drop_duplicates("well").merge(
                table["well"].value_counts().rename("n_cells"), on="well"
            )
        tables.append(table.assign(cell_line=plate.cell_line, plate=plate.name, imaged=imaged))
    table = pd.concat(tables, ignore_index=True).reindex(
        columns=[*PLATE, *texts, *MEASURES, "left_out", "imaged"]
    )
    table = table.astype(dict.fromkeys([*PLATE, *texts], "string") | dict.fromkeys(MEASURES, float))
    names = table[design.perturbation]
    # Where the plate map names no perturbation, the class stands in, or else the well.
    treatments = treatment_names(table, design.perturbation).where(names.notna(), table[design.label])
    return table.assign(
        left_out=table["left_out"].isin([True]),
        perturbation=names,
        treatment=treatments.fillna("well " + table["well"]),
        control=is_one_of(names, design.control),
    )


def _findings(page: Page, geometry: Geometry, fields: pd.DataFrame, wells: pd.DataFrame) -> None:
    cells, n_plates = int(wells["n_cells"].sum()), len(wells.drop_duplicates(PLATE))
    imaged, left_out = int(fields["imaged"].sum()), int(fields["left_out"].sum())
    page.findings.append(
        f"The store holds {counted(cells, 'cell')} from {counted(len(wells), 'well')} on "
        f"{counted(n_plates, 'plate')}."
        + (f" Of {counted(imaged, 'field')}, {left_out or 'none'} had to be left out." if imaged else "")
    )
    page.numbers = {"cells": f"{cells:,}", "wells": f"{len(wells):,}", "plates": f"{n_plates:,}"}
    page.numbers["cells in the median well"] = f"{wells['n_cells'].median():,.0f}"
    page.numbers |= {"fields left out": f"{left_out:,}"} if imaged else {}
    scale = f"of {geometry.pixel_size:.3g} µm" if geometry.pixel_size else "of unknown size"
    page.findings.append(
        f"Crops are {geometry.size[1]} × {geometry.size[0]} pixels {scale}, stored as {geometry.dtype}. "
        f"The channels are {listing(geometry.channels)}."
    )
    if len(empty := wells[wells["n_cells"] == 0]):
        places = listing(empty["plate"] + " " + empty["well"], 6)
        page.findings.append(f"No cell was found in {counted(len(empty), 'well')}: {places}.")
    shares = fields.groupby(PLATE)["left_out"].mean()
    if len(poor := shares[shares > MANY_LEFT_OUT]):
        names = listing(poor.index.get_level_values("plate"), 6)
        page.warnings.append(f"More than {MANY_LEFT_OUT:.0%} of the fields were left out on: {names}.")
    if kept := int((fields["flag"].notna() & ~fields["left_out"]).sum()):
        page.warnings.append(f"keep_flagged=true kept {counted(kept, 'field')} of poor quality.")


def _plates(page: Page, fields: pd.DataFrame, wells: pd.DataFrame) -> None:
    page.section("Plates", "Grey wells have no value. Point at a well to see what it got.")
    # The scales of quality reach far enough that a plate with no fault looks even.
    blur = Ramp("blur (pixels)", 0, np.fmax(2.5 * wells["blur"].dropna().median(), 1), VIRIDIS)
    for column, ramp, caption in [
        ("n_cells", Ramp.fitted("cells", wells["n_cells"]), "Cells in each well."),
        ("blur", blur, "The width of the nuclei's edges in each well's worst field. Yellow is out of focus."),
        (
            "saturation",
            Ramp("saturated share", 0, 0.02, VIRIDIS),
            "Saturated pixels in each well's worst field.",
        ),
    ]:
        page.figure(f"plates_{column}", plate_maps(wells, wells[column], ramp, wells["treatment"]), caption)
    table = wells.groupby(PLATE)["n_cells"].agg(wells="size", cells="sum", median_cells_per_well="median")
    of_fields = fields[fields["imaged"]].groupby(PLATE)["left_out"].agg(fields="size", left_out="sum")
    table = table.join(of_fields).reset_index()
    page.table(shown(table, list(table)), "Each plate.")


def _left_out(page: Page, fields: pd.DataFrame) -> None:
    flagged = fields[fields["flag"].notna()].rename(columns={"flag": "why"})
    page.section("Left out")
    page.table(
        shown(flagged, [*WELL, "site", "treatment", "left_out", "why", "image"]), "Each flagged field."
    )
