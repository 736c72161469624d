"""What microscopes' file names say. A new microscope is one entry in `LAYOUTS`."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from moa_lightning.errors import UserError, listing
from moa_lightning.prepare.indexes import is_index
from moa_lightning.prepare.ome_zarr import is_zarr
from moa_lightning.prepare.reading import IMAGE_SUFFIXES
from moa_lightning.screen.wells import normalise_wells, wells_at

GROUPS = ("plate", "well", "row", "column", "site", "channel", "z", "time")

_WELL = r"(?P<well>[A-Z]{1,2}\d{2})"
_NO_SITE = r"(?!(?<=[A-Z]\d\d_)s\d\d_w)"  # in B02_s10_w1, s10 is not the well
_GUID = r"[0-9A-F]{8}(?:-[0-9A-F]{4}){3}-[0-9A-F]{12}"

# Each is matched against a whole file name, less its suffix. The one that fits most files is used.
LAYOUTS = {
    "Opera Phenix or Operetta": r"r(?P<row>\d+)c(?P<column>\d+)f(?P<site>\d+)p(?P<z>\d+)(?:rc\d+)?"
    r"-ch(?P<channel>\d+)(?:(?:sk|t)(?P<time>\d+))?(?:fk\d+)?(?:fl\d+)?",
    "Yokogawa": rf"(?P<plate>.+)_{_WELL}_T(?P<time>\d+)F(?P<site>\d+)L\d+A\d+Z(?P<z>\d+)C(?P<channel>\d+)",
    "IN Cell": r"(?:(?P<prefix>.*)_)?(?P<row>[A-Z]{1,2}) - (?P<column>\d+)\((?:fld (?P<site>\d+) ?)?"
    r"(?:wv (?P<channel>.+?))?(?: z (?P<z>\d+))?(?:[ -]+time (?P<time>\d+)[^)]*)?\)",
    "Cellomics": rf"(?P<plate>.+)_{_WELL}f(?P<site>\d+)(?P<channel>d\d+)",
    "ImageXpress": rf"(?:(?P<prefix>.*)_)?{_NO_SITE}{_WELL}(?=_[sw]\d)"
    rf"(?:_s(?P<site>\d+?))?(?:_w(?P<channel>\d))?(?:{_GUID})?",
}

# What the folders say, where the file's name does not. These are searched for in the folder's whole path.
FOLDERS = {
    "Opera Phenix or Operetta": [r"/(?P<acquisition>(?P<plate>[^/]+?)__\d{4}-\d\d-\d\dT[^/]*)"],
    "ImageXpress": [
        r"/(?P<plate>[^/]+)/(?P<acquisition>\d{4}-\d\d-\d\d/\d+)(?:/TimePoint_\d+)?(?:/ZStep_\d+)?$",
        r"/TimePoint_(?P<time>\d+)",
        r"/ZStep_(?P<z>\d+)",
    ],
}
# Folders inside a plate's own.
INNER_FOLDERS = re.compile(r"(?:/(?:images|index|TimePoint_\d+|ZStep_\d+|r\d+c\d+))+$", re.IGNORECASE)
NOT_FIELDS = re.compile(r"_thumb|^(?:SC|DC)_", re.IGNORECASE)  # previews; Yokogawa's shading and dark frames


@dataclass(frozen=True)
class Listing:
    """Sorted paths from a folder."""

    images: list[str]
    indexes: list[str]
    zarrs: list[str]


def list_files(folder: Path) -> Listing:
    """Links are followed, each place once. Hidden files, and the insides of Zarr groups, are passed over."""
    images, indexes, zarrs, seen = [], [], [], set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        place, prefix = Path(parent).resolve(), f"{Path(parent).relative_to(folder).as_posix()}/"
        if place in seen or is_zarr(place):
            zarrs += [] if place in seen else [prefix]
            folders.clear()
            continue
        seen.add(place)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        prefix, files = prefix.removeprefix("./"), [name for name in files if not name.startswith(".")]
        images += [prefix + name for name in files if name.lower().endswith(IMAGE_SUFFIXES)]
        indexes += [prefix + name for name in files if is_index(name)]
    return Listing(sorted(images), sorted(indexes), sorted(zarrs))


def user_pattern(pattern: str) -> re.Pattern[str]:
    try:  # other tools spell a named group (?<name>...)
        compiled = re.compile(re.sub(r"\(\?<(?=\w)", "(?P<", pattern), re.IGNORECASE)
    except re.error as error:
        raise UserError(f"pattern={pattern} is not a regular expression: {error}.") from None
    groups = {name.lower() for name in compiled.groupindex}
    if groups - set(GROUPS) or not ("well" in groups or {"row", "column"} <= groups):
        raise UserError(
            f"pattern= has the groups {listing(compiled.groupindex)}. It needs well, or row and column, and "
            "can "
            r"have plate, site, channel, z and time, as in '(?P<well>[A-P]\d+)_w(?P<channel>\d)'."
        )
    return compiled


def match_names(paths: pd.Series, pattern: re.Pattern[str]) -> pd.DataFrame:
    """The named groups of the paths that match. A pattern with no `/` in it sees only the file's name."""
    texts = paths if "/" in pattern.pattern else paths.str.replace(r".*/", "", regex=True)
    named = [number - 1 for number in pattern.groupindex.values()]
    pieces = []
    for start in range(0, max(len(texts), 1), 50_000):  # as Python objects, a screen's names fill gigabytes
        piece = texts.iloc[start : start + 50_000]
        matches = zip(piece.index, map(pattern.search, piece.tolist()), strict=True)
        found = {index: match.groups() for index, match in matches if match}
        pieces.append(pd.DataFrame(list(found.values()), list(found), range(pattern.groups), dtype="string"))
    table = pd.concat(pieces)[named].set_axis(list(pattern.groupindex), axis=1)
    table.columns = table.columns.str.lower()
    table["well"] = (
        normalise_wells(table["well"]) if "well" in table else wells_at(table["row"], table["column"])
    )
    for name in table.columns.intersection(["site", "z", "time"]):
        table[name] = plain_numbers(table[name])
    return table.drop(columns=["row", "column"], errors="ignore")


def plain_numbers(texts: pd.Series) -> pd.Series:
    """`003` and `3` are one site."""
    return texts.astype("string").str.replace(r"^0+(\d+)$", r"\1", regex=True)


def parse_names(folder: Path, names: list[str], pattern: str | None) -> tuple[str, pd.DataFrame, list[str]]:
    """The layout's name; a row for each file that fits it; and the other files, previews aside.

    `folder` in the table is the folder that stands for the plate where nothing names it.
    """
    paths = pd.Series(
        [name for name in names if not NOT_FIELDS.search(name.rpartition("/")[2])], dtype="string"
    )
    if pattern is not None:
        patterns = {"pattern=": user_pattern(pattern)}
    else:
        patterns = {name: re.compile(rf"^{text}\.\w+$", re.IGNORECASE) for name, text in LAYOUTS.items()}
    sample = [path.rpartition("/")[2] for path in paths.iloc[:: len(paths) // 2000 + 1]]
    layout = max(patterns, key=lambda name: sum(bool(patterns[name].search(path)) for path in sample))
    table = match_names(paths, patterns[layout])
    if table.empty and pattern and "/" in pattern:  # it may speak of the folder that was given, too
        table = match_names(f"{folder.name}/" + paths, patterns[layout])
    if table.empty:
        known = "pattern= matches" if pattern else f"The layouts of {listing(LAYOUTS)} fit"
        raise UserError(
            f"{known} no image in {folder} (its TIFF and PNG files: {listing(paths, 3)}). Give pattern=, a "
            "regular expression with the groups well (or row and column), channel, and if need be plate "
            "and site."
        )
    table["path"] = f"{folder.as_posix()}/" + paths
    parents = table["path"].str.replace(r"/[^/]*$", "", regex=True)
    said = pd.DataFrame([_folder_says(parent, layout) for parent in parents.unique()], parents.unique())
    table = table.join(said.loc[parents].set_axis(table.index))
    return layout, table.reset_index(drop=True), paths.drop(table.index).tolist()


def _folder_says(folder: str, layout: str) -> dict[str, str]:
    said = {"folder": INNER_FOLDERS.sub("", folder)}
    for pattern in FOLDERS.get(layout, []):
        if match := re.search(pattern, folder, re.IGNORECASE):
            said |= match.groupdict()
    return said
