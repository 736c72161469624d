"""OME-Zarr plates, versions 0.4 and 0.5."""

from pathlib import Path
from typing import Any

import pandas as pd

from moa_lightning.errors import UserError
from moa_lightning.files import read_json
from moa_lightning.prepare.tiff_tags import Optics, in_micrometres
from moa_lightning.screen.wells import normalise_wells


def is_zarr(path: Path) -> bool:
    return (path / ".zattrs").is_file() or (path / "zarr.json").is_file()


def plate_images(path: Path) -> pd.DataFrame:
    """A row for each image of the plate; none if the group is no plate. Acquisitions count as time points."""
    rows = []
    try:
        plate = _attributes(path).get("plate", {})
        for well in plate.get("wells", []):
            for image in _attributes(path / well["path"])["well"]["images"]:
                place = (path / well["path"] / image["path"]).as_posix()
                rows.append((well["path"].replace("/", ""), image["path"], image.get("acquisition"), place))
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise UserError(
            f"{path} is not a whole OME-Zarr plate ({error}). Copy or convert it again."
        ) from error
    table = pd.DataFrame(rows, columns=["well", "site", "time", "path"], dtype="string")
    name = path.name.removesuffix(".zarr").removesuffix(".ome")
    return table.assign(well=normalise_wells(table["well"]), folder=path.with_name(name).as_posix())


def open_image(path: Path) -> tuple[Any, str, Optics]:
    """The array at full resolution, not yet read, and its axes."""
    import zarr  # slow to import, and only this source needs it

    attributes = _attributes(path)
    pyramid = attributes["multiscales"][0]
    level = pyramid["datasets"][0]
    array = zarr.open_array(path / level["path"], mode="r")
    axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in pyramid.get("axes", "tczyx")]
    letters = "".join(axis["name"][0].upper() for axis in axes)
    x, scale = letters.index("X"), 1.0
    for step in level.get("coordinateTransformations", []) + pyramid.get("coordinateTransformations", []):
        scale *= step["scale"][x] if step["type"] == "scale" else 1
    labels = [channel.get("label") for channel in attributes.get("omero", {}).get("channels", [])]
    return array, letters, Optics(in_micrometres(scale, axes[x].get("unit")), tuple(filter(None, labels)))


def _attributes(group: Path) -> dict[str, Any]:
    if (group / "zarr.json").is_file():
        attributes = read_json(group / "zarr.json").get("attributes", {})
        return attributes.get("ome", attributes)
    return read_json(group / ".zattrs")
