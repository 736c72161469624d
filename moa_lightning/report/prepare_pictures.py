"""The pictures of a store's report: fields, illumination and crops."""

from typing import Any, TypeVar

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

from moa_lightning.errors import listing
from moa_lightning.report.canvas import Canvas, panels
from moa_lightning.report.colours import DIVERGING, Ramp
from moa_lightning.report.page import Page, counted
from moa_lightning.report.pictures import Stains, strip
from moa_lightning.screen.crops import Crops, Geometry
from moa_lightning.screen.design import PLATE
from moa_lightning.screen.store import Plate

SAMPLED_PLATES = 6  # that fields and illumination are shown from
TREATMENT = ["treatment", "cell_line"]
MOST_TREATMENTS, MOST_CONTROLS = 48, 6
WELLS, CELLS = 3, 5  # of each treatment
CROP_TILE, FIELD_TILE = 68, 352  # pixels on the page
GAIN = Ramp("brightness", 0.5, 1.5, DIVERGING)

Item = TypeVar("Item")


def _evenly(items: list[Item], most: int) -> list[Item]:
    return [items[round(n)] for n in np.linspace(0, len(items) - 1, min(len(items), most))]


def fields_with_nuclei(page: Page, plates: list[Plate], geometry: Geometry, fields: pd.DataFrame) -> None:
    by_plate = dict(list(fields.groupby(PLATE)))
    with_flags = [plate for plate in plates if by_plate[plate.cell_line, plate.name]["flag"].notna().any()]
    page.section("Fields", "Some fields before illumination is corrected. Rings mark the nuclei.")
    for caption, flagged, some in [("Good fields.", False, plates), ("Flagged fields.", True, with_flags)]:
        found = []
        for plate in _evenly(some, SAMPLED_PLATES):
            if (path := plate.folder / "preview.npz").exists():
                with np.load(path) as arrays:
                    for name in (name for name in arrays if name.startswith("field_")):
                        row = by_plate[plate.cell_line, plate.name].iloc[
                            int(number := name.partition("_")[2])
                        ]
                        if pd.notna(row["flag"]) == flagged:
                            found.append((row, arrays[name], arrays[f"centres_{number}"]))
        if found := _evenly(found, 6 if len(found) > 4 else 3):
            stains = Stains([pixels for _, pixels, _ in found], geometry.channels, geometry.nuclei)
            pictures = [
                strip(
                    [[_ringed(stains.colour(pixels), centres)]],
                    f"{row['plate']} {row['well']}, site {row['site']}",
                    row["flag"] if flagged else f"{row['treatment']}; {counted(int(row['n_cells']), 'cell')}",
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
        for radius, colour in [(7, "black"), (5, "white")]:
            pen.ellipse((x - radius, y - radius, x + radius, y + radius), outline=colour, width=2)
    return np.asarray(image)


def illumination(page: Page, plates: list[Plate], geometry: Geometry) -> None:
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
            "illumination",
            canvas,
            f"The light across a field, where 1 is the mean, for {which}. Crops are corrected for it.",
        )


def _random_crops(plates: list[Plate], geometry: Geometry, wells: pd.DataFrame) -> dict[Any, np.ndarray]:
    """Some cells of these wells, for each treatment, thinned to what the page can show."""
    position, found = {(plate.cell_line, plate.name): n for n, plate in enumerate(plates)}, []
    for key, own in wells.groupby(PLATE):
        names = pd.read_parquet(plates[position[key]].folder / "cells.parquet", columns=["well"])["well"]
        names = names[names.isin(own["well"])].astype("string")
        found.append(names.reset_index(name="well").merge(own, on="well").assign(position=position[key]))
    cells = pd.concat(found).sample(frac=1, random_state=0)
    folders, sizes = tuple(plate.folder for plate in plates), tuple(plate.shard_bytes for plate in plates)
    source = Crops(geometry, folders, (), sizes, cells["position"].to_numpy(), cells["index"].to_numpy())
    step = max(1, geometry.size[1] // (2 * CROP_TILE))
    return {
        key: source.read(rows[:CELLS])[..., ::step, ::step].copy()
        for key, rows in cells.groupby(TREATMENT).indices.items()
    }


def crops(page: Page, plates: list[Plate], geometry: Geometry, wells: pd.DataFrame) -> None:
    filled = wells[wells["n_cells"] > 0]
    if filled.empty:
        return
    treatments = filled.sort_values(["perturbation", "concentration", *TREATMENT]).drop_duplicates(TREATMENT)
    rows = _evenly(list(treatments.index[treatments["control"]]), MOST_CONTROLS)
    rows += _evenly(list(treatments.index[~treatments["control"]]), MOST_TREATMENTS - len(rows))
    chosen = treatments.loc[rows, TREATMENT]
    few = chosen.merge(filled).sample(frac=1, random_state=0).groupby(TREATMENT).head(WELLS)
    found = _random_crops(plates, geometry, few)
    some = {key: found[key] for key in chosen.itertuples(index=False, name=None)}
    stains = Stains([crop for own in some.values() for crop in own], geometry.channels, geometry.nuclei)
    several_lines = wells["cell_line"].nunique() > 1
    pictures = [
        strip(
            [[*map(stains.colour, own)], stains.apart(own[0])], name, line if several_lines else "", CROP_TILE
        )
        for (name, line), own in some.items()
    ]
    total = len(wells.drop_duplicates(TREATMENT))
    which = "each treatment" if len(chosen) == total else f"{len(chosen)} of the {total:,} treatments"
    page.section(
        "Crops",
        f"Random cells of {which}, all at one contrast. Under them is the first cell by channel: "
        f"{listing(geometry.channels)}.",
    )
    page.gallery(pictures, "", stains.legend)
