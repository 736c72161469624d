"""Nucleus centres from the user's own segmentation: a CellProfiler, Cellpose or scikit-image table."""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from moa_lightning.errors import UserError, listing
from moa_lightning.prepare.imaged import FIELD, ImagedPlate
from moa_lightning.prepare.names import plain_numbers
from moa_lightning.screen.columns import recognise
from moa_lightning.screen.tables import read_table
from moa_lightning.screen.values import decimal_mark, to_number

log = logging.getLogger(__name__)

# For y and x, in order of preference, against names in lower case with no punctuation.
COORDINATES = [
    (r"nucle\w*(?:location|areashape)centery", r"nucle\w*(?:location|areashape)centerx"),
    (r"(?:location|areashape)centery", r"(?:location|areashape)centerx"),
    (r"(?:cent(?:er|re|roid))?y(?:cent(?:er|re|roid))?", r"(?:cent(?:er|re|roid))?x(?:cent(?:er|re|roid))?"),
    (r"centroid0", r"centroid1"),
]
FILE_COLUMN = re.compile(r"file|image|path|mask", re.IGNORECASE)


def centres_by_field(
    path: Path, plates: Sequence[ImagedPlate], columns: Mapping[str, str], files: pd.DataFrame
) -> dict[str, list[np.ndarray]]:
    """For each plate and each of its fields, n × (y, x). `files` are the whole export's."""
    table = _with_images(read_table(path).reset_index(drop=True), path)
    points = _points(table, path)
    described = table[[name for name in table if not re.match(r"\w*(Intensity|AreaShape|Texture)_", name)]]
    described = recognise(described, columns)
    _check_plate(described, plates, files, path)
    rows = _keyed(described, plates, path).drop_duplicates()
    if rows["row"].duplicated().any():
        raise UserError(
            f"The rows of {path} each fit several fields. Add the columns plate, well and site, so that "
            "they fit one."
        )
    if rows.empty:
        raise UserError(
            f"No row of {path} fits an imaged field. Check its plates, wells, sites or file names."
        )
    rows = rows.sort_values("row")
    found = {key: points[rows["row"].to_numpy()[at]] for key, at in rows.groupby(FIELD).indices.items()}
    n_fields = sum(len(plate.fields) for plate in plates)
    (log.info if len(rows) == len(table) else log.warning)(
        f"{len(rows):,} of the {len(table):,} centres in {path} lie in {len(found):,} of the {n_fields:,} "
        "fields."
    )
    if absent := sorted({plate.name for plate in plates} - set(rows["plate"])):
        raise UserError(f"{path} has no centres for plate {listing(absent)}. Choose the others with plate=.")
    return {
        plate.name: [found.get(tuple(key), np.empty((0, 2))) for key in plate.fields[FIELD].to_numpy()]
        for plate in plates
    }


def _with_images(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    """CellProfiler's object tables may hold only an ImageNumber. Its Image.csv, beside them, has the rest."""
    beside = [
        file
        for file in sorted(path.parent.glob("*Image.*"))
        if file.suffix == path.suffix != "" and file != path
    ]
    beside = [file for file in beside if path.name.startswith(file.stem.removesuffix("Image"))]
    if (
        "ImageNumber" not in table
        or not beside
        or table.columns.str.contains("Well|FileName", case=False).any()
    ):
        return table
    images = read_table(beside[-1])
    images = images.set_axis(plain_numbers(images["ImageNumber"])).filter(
        regex=r"^(Image_)?(Metadata|FileName)_"
    )
    images = images.drop(columns=table.columns, errors="ignore")
    return table.join(images.reindex(plain_numbers(table["ImageNumber"])).set_axis(table.index))


def _points(table: pd.DataFrame, path: Path) -> np.ndarray:
    bare = {name: re.sub(r"[\W_]", "", name).lower() for name in table.columns}
    for pair in COORDINATES:
        y, x = ([name for name in bare if re.fullmatch(pattern, bare[name])] for pattern in pair)
        if y and x:
            break
    else:
        raise UserError(
            f"{path} needs the columns x and y, Location_Center_X and _Y, or centroid-0 and -1. "
            f"It has: {listing(table.columns, 12)}."
        )
    texts = table[[y[0], x[0]]].astype("string").fillna("").to_numpy().ravel().tolist()
    mark = decimal_mark(texts)
    points = np.array([to_number(text, mark, str(path)) for text in texts], float).reshape(-1, 2)
    if (bad := ~np.isfinite(points).all(axis=1)).any():
        raise UserError(
            f"{path} has no number for {x[0]} or {y[0]} in row {listing(np.flatnonzero(bad) + 1, 5)}."
        )
    return points


def _check_plate(table: pd.DataFrame, plates: Sequence[ImagedPlate], files: pd.DataFrame, path: Path) -> None:
    """A lone plate may go by another name in the table, but not by that of its neighbour in the export."""
    if "plate" in table and table["plate"].nunique() == len(plates) == 1:
        name, names = table["plate"].dropna().iloc[0], files["plate"].dropna().str.casefold()
        own = {plates[0].name.casefold(), *names[names.index.isin(plates[0].files.index)]}
        if name.casefold() in {*names.unique()} - own:
            raise UserError(
                f"{path} has the centres of plate {name}, not of {plates[0].name}. Check centres= and plate=."
            )


def _keyed(table: pd.DataFrame, plates: Sequence[ImagedPlate], path: Path) -> pd.DataFrame:
    """The number of each row, beside the plate, well and site of each field that it fits."""
    files = pd.concat([plate.files[[*FIELD, "path"]] for plate in plates])
    theirs = pd.DataFrame({"row": range(len(table))})
    if "plate" in table:
        names = table["plate"].astype("string").str.casefold()
        # A lone plate may go by another name in the table.
        if names.nunique() > 1 or len(plates) > 1:
            theirs["plate_key"], files["plate_key"] = names.array, files["plate"].str.casefold()
    if {"well", "site"} <= set(table):
        theirs = theirs.assign(
            well=table["well"].astype("string").array, site=plain_numbers(table["site"]).array
        )
    elif named := _file_column(table, set(_stems(files["path"]))):
        theirs["stem"], files["stem"] = _stems(table[named]).array, _stems(files["path"])
    elif "well" in table:
        theirs["well"] = table["well"].astype("string").array
    else:
        raise UserError(
            f"{path} does not say which field each centre is in. It needs the columns well and site, or a "
            "column with the image's file name."
        )
    keys = list(theirs.columns[1:])
    return theirs.merge(files.drop(columns="path").drop_duplicates(), on=keys)[["row", *FIELD]]


def _file_column(table: pd.DataFrame, stems: set[str]) -> str | None:
    return next(
        (name for name in table if FILE_COLUMN.search(name) and _stems(table[name]).isin(stems).any()), None
    )


def _stems(paths: pd.Series) -> pd.Series:
    """File names with no folder or suffix, nor what Cellpose adds."""
    suffix = r"^.*[/\\]|(?:_cp_masks|_masks?|_seg)?(?:\.(?:tiff?|png|npy))?$"
    return paths.astype("string").str.lower().str.replace(suffix, "", regex=True)
