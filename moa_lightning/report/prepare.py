"""The report of moa-prepare: what a store holds, and what was left out of it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from PIL import Image, ImageDraw

from moa_lightning.errors import listing
from moa_lightning.report.canvas import Canvas, panels
from moa_lightning.report.colours import DIVERGING, Ramp
from moa_lightning.report.heatmaps import plate_maps
from moa_lightning.report.outputs import shown, treatment_names
from moa_lightning.report.page import Page, counted
from moa_lightning.report.pictures import Stains, strip
from moa_lightning.screen.crops import Crops, Geometry
from moa_lightning.screen.design import PLATE, WELL, Design
from moa_lightning.screen.store import Plate, Store

SAMPLED_PLATES = 6  # that fields, illumination and crops are shown from
MOST_TREATMENTS, CELLS, CROP_TILE, FIELD_TILE = 48, 5, 68, 352
MANY_LEFT_OUT = 0.1  # of a plate's fields
GAIN = Ramp("brightness (1 = the mean)", 0.5, 1.5, DIVERGING)
MAPS = {
    "n_cells": ("cells", "Cells in each well."),
    "blur": (
        "blur (pixels)",
        "The width of the nuclei's edges in each well's worst field. Wide is out of focus.",
    ),
    "saturation": (
        "saturated share",
        "The share of saturated pixels in each well's worst field and channel.",
    ),
}


def prepare_page(folder: Path, design: Design) -> Page:
    store = Store(folder)
    plates, geometry = store.plates(), store.geometry
    page = Page(folder.resolve().name, "moa-prepare", store.simulated)
    if not plates:
        page.findings.append("The store has no finished plate yet.")
        return page
    fields = pd.concat([_fields(plate, design) for plate in plates], ignore_index=True)
    wells = fields.groupby(WELL, as_index=False, sort=False).agg(
        n_cells=("n_cells", "sum"),
        blur=("blur", "max"),
        saturation=("saturation", "max"),
        unused=("left_out", "all"),
        treatment=("treatment", "first"),
    )
    wells["n_cells"] = wells["n_cells"].mask(wells["unused"])
    sampled = [plates[n] for n in _evenly(len(plates), SAMPLED_PLATES)]
    _findings(page, geometry, fields, wells)
    _plates(page, fields, wells)
    _left_out(page, fields)
    _previews(page, plates, sampled, geometry, fields)
    _illumination(page, plates, geometry)
    _crops(page, sampled, geometry, design)
    return page


def _evenly(n: int, most: int) -> np.ndarray:
    return np.linspace(0, n - 1, min(n, most)).round().astype(int)


def _read(path: Path, columns: list[str]) -> pd.DataFrame:
    with pq.ParquetFile(path) as file:
        return file.read([name for name in columns if name in file.schema_arrow.names]).to_pandas()


def _treatments(table: pd.DataFrame, design: Design) -> pd.Series:
    """By the plate map. Where it names no perturbation, the class stands in, or else the well."""
    known = table.reindex(columns=list({design.perturbation, design.label, "concentration", "well"}))
    names = treatment_names(known, design.perturbation).where(known[design.perturbation].notna())
    return names.fillna(known[design.label].astype("string")).fillna("well " + known["well"].astype("string"))


def _fields(plate: Plate, design: Design) -> pd.DataFrame:
    """A row for each field, or for each well of pre-cut crops."""
    measures = ["site", "image", "n_cells", "left_out", "flag", "blur", "saturation"]
    names = list(dict.fromkeys(["well", design.perturbation, design.label, "concentration"]))
    if imaged := (plate.folder / "fields.parquet").exists():
        table = _read(plate.folder / "fields.parquet", [*names, *measures])
    else:
        cells = _read(plate.folder / "cells.parquet", names)
        table = cells.drop_duplicates("well").merge(cells["well"].value_counts().rename("n_cells"), on="well")
    table = table.reindex(columns=["well", *measures]).assign(treatment=_treatments(table, design))
    table = table.astype(dict.fromkeys(["well", "site", "image", "flag"], "string"))
    left_out = table["left_out"].eq(True)
    return table.assign(cell_line=plate.cell_line, plate=plate.name, left_out=left_out, imaged=imaged)


def _findings(page: Page, geometry: Geometry, fields: pd.DataFrame, wells: pd.DataFrame) -> None:
    cells, n_plates = int(wells["n_cells"].sum()), len(wells.drop_duplicates(PLATE))
    imaged, left_out = int(fields["imaged"].sum()), int(fields["left_out"].sum())
    page.findings.append(
        f"The store holds {counted(cells, 'cell')} from {counted(len(wells), 'well')} on {counted(n_plates, 'plate')}."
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
    for column, (label, caption) in MAPS.items():
        if wells[column].max() > 0:
            ramp = Ramp.fitted(label, wells[column], from_zero=column != "blur")
            page.figure(
                f"plates_{column}", plate_maps(wells, wells[column], ramp, wells["treatment"]), caption
            )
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


def _previews(
    page: Page, plates: list[Plate], sampled: list[Plate], geometry: Geometry, fields: pd.DataFrame
) -> None:
    by_plate = dict(list(fields.groupby(PLATE)))
    with_flags = [plate for plate in plates if by_plate[plate.cell_line, plate.name]["flag"].notna().any()]
    page.section("Fields", "Some fields before illumination is corrected. Rings mark the nuclei.")
    for caption, flagged, some in [("Good fields.", False, sampled), ("Flagged fields.", True, with_flags)]:
        found = []
        for plate in some[:SAMPLED_PLATES]:
            if (path := plate.folder / "preview.npz").exists():
                with np.load(path) as arrays:
                    for name in (name for name in arrays if name.startswith("field_")):
                        row = by_plate[plate.cell_line, plate.name].iloc[
                            int(number := name.partition("_")[2])
                        ]
                        if pd.notna(row["flag"]) == flagged:
                            found.append((row, arrays[name], arrays[f"centres_{number}"]))
        if found := [found[n] for n in _evenly(len(found), 6 if len(found) > 4 else 3)]:
            stains = Stains([pixels for _, pixels, _ in found], geometry.channels, geometry.nuclei)
            pictures = [
                strip(
                    [[_ringed(stains.colour(pixels), centres)]],
                    f"{row['plate']} {row['well']}, site {row['site']}",
                    row["flag"] if flagged else f"{row['treatment']}; {counted(row['n_cells'], 'cell')}",
                    FIELD_TILE,
                )
                for row, pixels, centres in found
            ]
            page.gallery(pictures, caption, stains.legend)


def _ringed(pixels: np.ndarray, centres: np.ndarray) -> np.ndarray:
    zoom = 2 * FIELD_TILE / pixels.shape[1]  # drawn large and then halved, which smooths the rings
    image = Image.fromarray(pixels).resize((2 * FIELD_TILE, max(1, round(zoom * len(pixels)))))
    pen = ImageDraw.Draw(image)
    for y, x in (centres + 0.5) * zoom:
        pen.ellipse((x - 6, y - 6, x + 6, y + 6), outline="white", width=2)
    return np.asarray(image)


def _illumination(page: Page, plates: list[Plate], geometry: Geometry) -> None:
    gains = []
    for plate in plates:
        if (path := plate.folder / "preview.npz").exists():
            with np.load(path) as arrays:
                gains += [(plate.name, arrays["gain"])] if "gain" in arrays else []
    drawn = []
    for name, gain in sorted(gains, key=lambda found: -np.ptp(found[1]))[:SAMPLED_PLATES]:
        drawn.append(canvas := Canvas())
        for position, (channel, plane) in enumerate(zip(geometry.channels, gain, strict=True)):
            canvas.grid(position * 102, 0, 96, 96, GAIN(plane))
            canvas.text(position * 102, 106, channel, most=14)
            canvas.text(position * 102, 120, f"{plane.min():.2f} to {plane.max():.2f}", size=10)
        canvas.title(name)
    if drawn:
        (canvas := panels(drawn)).colour_bar(GAIN)
        which = (
            "each plate"
            if len(drawn) == len(gains)
            else f"the {len(drawn)} least even of {len(gains)} plates"
        )
        page.section("Illumination")
        page.figure(
            "illumination", canvas, f"The light across a field, for {which}. Crops are corrected for it."
        )


def _crops(page: Page, plates: list[Plate], geometry: Geometry, design: Design) -> None:
    names = list(dict.fromkeys(["well", design.perturbation, design.label, "concentration"]))
    controls, found = {name.casefold() for name in design.control}, []
    for plate in (plate for plate in plates if plate.n_cells):
        cells = _read(plate.folder / "cells.parquet", names).sample(frac=1, random_state=0)
        kinds = cells.drop_duplicates("well")
        kinds = kinds[["well"]].assign(name=_treatments(kinds, design))
        cells = cells[["well"]].reset_index(names="row").merge(kinds, on="well").groupby("name").head(CELLS)
        found.append(cells.assign(line=plate.cell_line, plate=plates.index(plate)))
    if not found:
        return
    cells = pd.concat(found).groupby(["name", "line"]).head(CELLS)
    groups = list(cells.groupby(["name", "line"]))
    is_control = [
        bool({str(name).casefold(), str(name).rpartition(" ")[0].casefold()} & controls)
        for (name, _), _ in groups
    ]
    first = [group for group, control in zip(groups, is_control, strict=True) if control][:SAMPLED_PLATES]
    others = [group for group, control in zip(groups, is_control, strict=True) if not control]
    chosen = first + [others[n] for n in _evenly(len(others), MOST_TREATMENTS - len(first))]

    folders, step = tuple(plate.folder for plate in plates), max(1, geometry.size[1] // (2 * CROP_TILE))
    sizes, crops = tuple(plate.shard_bytes for plate in plates), []
    for _, own in chosen:
        source = Crops(geometry, folders, (), sizes, own["plate"].to_numpy(), own["row"].to_numpy())
        crops.append(source.read(np.arange(len(own)))[..., ::step, ::step].copy())
    stains = Stains([crop for some in crops for crop in some], geometry.channels, geometry.nuclei)
    pictures = [
        strip(
            [[*map(stains.colour, some)], stains.apart(some[0])],
            name,
            line if cells["line"].nunique() > 1 else "",
            CROP_TILE,
        )
        for ((name, line), _), some in zip(chosen, crops, strict=True)
    ]
    page.section(
        "Crops",
        f"Random cells of {len(chosen)} of the {counted(len(groups), 'treatment')} on {counted(len(plates), 'plate')}, all at "
        f"one contrast. Under them is the first cell by channel: {listing(geometry.channels)}.",
    )
    page.gallery(pictures, "", stains.legend)
