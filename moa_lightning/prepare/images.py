"""A microscope's export into a store."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import pandas as pd

from moa_lightning.errors import UserError, listing
from moa_lightning.prepare.cells import Scale
from moa_lightning.prepare.centres import centres_by_field
from moa_lightning.prepare.channels import Channels, choose_channels, describe, in_order_of, nuclear_channel
from moa_lightning.prepare.cutting import Cut, Radius, check_agrees, new_geometry, zoom_for
from moa_lightning.prepare.export import open_export
from moa_lightning.prepare.imaged import ImagedPlate, imaged_plates
from moa_lightning.prepare.like import Template, find_template
from moa_lightning.prepare.pixels import stored_type
from moa_lightning.prepare.plate_job import PlateJob, nucleus_radius
from moa_lightning.prepare.plates import Identity, PlateMaps, Plates, add_plates
from moa_lightning.prepare.survey import log_left_out, log_survey
from moa_lightning.screen.crops import Geometry
from moa_lightning.screen.plate_writer import PlateWriter
from moa_lightning.screen.store import Store

log = logging.getLogger(__name__)


def prepare_images(
    images: Path | str,
    out: Path | str,
    *,
    channels: Channels = None,
    nuclei: str = "DNA",
    pattern: str | None = None,
    plate: Plates = None,
    time: str | None = None,
    pixel_size: float | None = None,
    crop: str | None = None,
    crop_width: float | None = None,
    crop_size: int | None = None,
    centres: Path | str | None = None,
    illumination: bool = True,
    keep_flagged: bool = False,
    like: Path | str | None = None,
    platemaps: PlateMaps | None = None,
    dry_run: bool = False,
) -> Store | None:
    """Add an export's plates to the store at `out`. The keywords are `moa-prepare`'s keys."""
    out, cut, platemaps = Path(out), Cut(crop, crop_width, crop_size), platemaps or PlateMaps()
    template = find_template(like, out)
    if template:
        check_agrees(cut, template)
    export = open_export(Path(images), pattern, platemaps.columns)
    plates = imaged_plates(export, plate, time, pixel_size)
    log_survey(export.layout, plates)
    plates, tables = _described(plates, platemaps)
    given = centres_by_field(Path(centres), plates, platemaps.columns, export.files) if centres else None
    if dry_run and channels is None:
        return None

    chosen = _kept_channels(channels, plates, template)
    mode = cut.mode or (template.geometry.cut.get("mode") if template else None)
    stain = _stain(
        nuclei, plates[0], chosen[plates[0].name], template, needed=not centres and mode != "tiles"
    )
    if dry_run:
        return None
    dtype = _dtype(plates)
    radius = {each.name: cache(partial(_radius, each, chosen[each.name], stain)) for each in plates}
    base = Geometry(tuple(chosen[plates[0].name]), (0, 0), dtype, nuclei=stain)
    store, geometry = _open_store(out, base, cut, template, plates, radius)

    identities = []
    for each, table in zip(plates, tables, strict=True):
        points = given and [found.tobytes().hex() for found in given[each.name]]
        settings = [chosen[each.name], each.pixel_size, each.time, illumination, keep_flagged, points]
        identities.append(Identity.of(table, each.fingerprint(), settings))

    def write(number: int, writer: PlateWriter) -> None:
        each, table = plates[number], tables[number]
        zoom = zoom_for(geometry, each.name, each.pixel_size, radius[each.name])
        stated = each.header.optics.pixel_size if each.header and not pixel_size else None
        fields, points = each.open_fields(chosen[each.name]), given[each.name] if given else None
        scale = Scale(zoom, each.shape, stated)
        PlateJob(table, fields, geometry, scale, points, illumination, keep_flagged).write(writer)
        log.info(f"Plate {each.name}: {writer.n_cells:,} cells from {len(table):,} fields.")

    add_plates(store, identities, write)
    log_left_out(store, identities)
    return store


def _described(
    plates: list[ImagedPlate], platemaps: PlateMaps
) -> tuple[list[ImagedPlate], list[pd.DataFrame]]:
    """The plates without their excluded fields, and for each the metadata of the others."""
    fields = pd.concat([plate.fields for plate in plates], keys=range(len(plates)))
    kept, tables = [], []
    for number, rows in platemaps.join(fields).groupby(level=0):
        plate = plates[number]
        kept.append(replace(plate, fields=plate.fields.loc[rows.index.get_level_values(1)]))
        tables.append(rows.reset_index(drop=True))
    return kept, tables


def _kept_channels(
    asked: Channels, plates: list[ImagedPlate], template: Template | None
) -> dict[str, dict[str, int]]:
    """For each plate, the store's channels and their numbers on that plate."""
    kept = {}
    names, owner = (
        (template.geometry.channels, template.name) if template else ((), f"Plate {plates[0].name}")
    )
    for plate in plates:
        try:
            chosen = choose_channels(asked, plate.channels)
            names = names or tuple(chosen)
            kept[plate.name] = in_order_of(chosen, names, owner)
        except UserError as error:
            raise UserError(f"Plate {plate.name}: {error}") from None
    return kept


def _stain(
    nuclei: str, plate: ImagedPlate, chosen: dict[str, int], template: Template | None, needed: bool
) -> str | None:
    """The channel that shows the nuclei."""
    stain = nuclear_channel(nuclei, list(chosen), [plate.channels[number] for number in chosen.values()])
    if template and nuclei == "DNA":
        stain = template.geometry.nuclei or stain
    if stain is None and needed:
        raise UserError(
            f"It is not known which channel stains the nuclei. The images have: {describe(plate.channels)}. "
            "Name it DNA, as in 'channels={DNA:1,actin:2}', or give its name with nuclei=."
        )
    kept = listing(
        f"{name} = {describe({number: plate.channels[number]})}" for name, number in chosen.items()
    )
    log.info(f"Channels kept: {kept}." + (f" Nuclei are in {stain}." if stain else ""))
    return stain


def _dtype(plates: list[ImagedPlate]) -> str:
    types = {}
    for plate in plates:
        if plate.header is None:
            raise UserError(
                f"No image of plate {plate.name} can be read, such as {plate.files['path'].iloc[0]}."
            )
        types[stored_type(plate.header.dtype)] = plate.name
    if len(types) > 1:
        found = listing(f"{name} is {dtype}" for dtype, name in types.items())
        raise UserError(f"A store has one bit depth, but plate {found}. Make a store for each, with plate=.")
    return next(iter(types))


def _radius(plate: ImagedPlate, chosen: dict[str, int], stain: str | None) -> float | None:
    return nucleus_radius([field for field in plate.open_fields(chosen) if field.exists()], stain)


def _open_store(
    out: Path,
    base: Geometry,
    cut: Cut,
    template: Template | None,
    plates: list[ImagedPlate],
    radius: Mapping[str, Radius],
) -> tuple[Store, Geometry]:
    """The store, and the geometry to cut by: the store's, with this export's nuclear channel."""
    if template:
        geometry = replace(template.geometry, dtype=base.dtype)
    else:
        geometry = new_geometry(base, cut, plates[0].pixel_size, radius[plates[0].name])
    for plate in plates if geometry.pixel_size else []:
        zoom_for(
            geometry, plate.name, plate.pixel_size, radius[plate.name]
        )  # refuses now what it would later
    store = Store.create(out, geometry, adopt_scale=template is None)
    return store, replace(store.geometry, nuclei=base.nuclei)
