"""CellProfiler's load_data tables: a row for each field, and a file for each channel."""

import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import pandas as pd

from moa_lightning.errors import UserError, listing
from moa_lightning.prepare.names import LAYOUTS, match_names, plain_numbers
from moa_lightning.screen.columns import recognise, simple
from moa_lightning.screen.tables import read_table

FILE_COLUMN = re.compile(r"(?:Image_)?(FileName|PathName|URL|Frame)_(.+)", re.IGNORECASE)
NOT_A_CHANNEL = re.compile(r"illum|outline", re.IGNORECASE)
Z = ("planeid", "zplane", "plane", "z")
TIME = ("timepointid", "timepoint", "time", "t")
# The microscope's and CellProfiler's own bookkeeping. All other columns are the user's, and are kept.
BOOKKEEPING = re.compile(
    r"(?:table|image)number|row|col|column|fieldid|frame|series|filelocation|maxintensity|exposuretime|abstime"
    r"|channel(?:id|name)|objective(?:na|magnification)|main\w+wavelength"
    r"|(?:binning|imageresolution|imagesize|(?:abs)?position)[xyz]|(?:objects)?(?:filename|pathname|url)_.*",
    re.IGNORECASE,
)


def read_load_data(path: Path, columns: Mapping[str, str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each file, and beside it what else the table says of that file's field."""
    table = read_table(path).reset_index(drop=True)
    channels: dict[str, dict[str, pd.Series]] = {}
    for name in table.columns:
        if (match := FILE_COLUMN.fullmatch(name)) and not NOT_A_CHANNEL.search(match[2]):
            channels.setdefault(match[2].casefold(), {"stain": pd.Series(match[2], table.index)})
            channels[match[2].casefold()][match[1].lower()] = table[name].astype("string")
    channels = {key: given for key, given in channels.items() if "filename" in given or "url" in given}
    if not channels or table.empty:
        raise UserError(
            f"images={path} is not a load_data table: it needs rows, and a column FileName_X or URL_X for "
            f"each channel X. Its columns: {listing(table.columns, 8)}."
        )
    said = _field_columns(table, list(channels), columns, path)
    by_name = {name.casefold(): said[name] for name in said}
    fields = said[said.columns.intersection(["plate", "well", "site"])].astype("string")
    fields["folder"] = path.with_suffix("").as_posix()
    for axis, names in {"z": Z, "time": TIME}.items():
        fields[axis] = next((plain_numbers(by_name[name]) for name in names if name in by_name), None)
    if "imageresolutionx" in by_name:  # metres
        sizes = (
            by_name["imageresolutionx"].astype("string").str.replace(",", ".")
        )  # no thousands in so little
        fields["pixel_size"] = pd.to_numeric(sizes, errors="coerce").astype(float) * 1e6
    paths = [_paths(given) for given in channels.values()]
    fields["site"] = plain_numbers(fields["site"]) if "site" in fields else _sites(fields, paths[0])
    files = pd.concat(
        fields.assign(channel=number, stain=given["stain"], path=listed, frame=_frames(given))
        for number, (given, listed) in enumerate(zip(channels.values(), paths, strict=True), 1)
    )
    files = files[files["path"].notna()]
    own = [name for name in said if name not in fields and not BOOKKEEPING.fullmatch(name)]
    metadata = said.loc[files.index, [name for name in own if name.casefold() not in (*Z, *TIME)]]
    files = files.reset_index(drop=True)
    return files.assign(path=_located(files["path"], path.parent)), metadata.reset_index(drop=True)


def _field_columns(
    table: pd.DataFrame, channels: list[str], columns: Mapping[str, str], path: Path
) -> pd.DataFrame:
    """Columns such as Metadata_Well_DAPI describe one channel's file. Plate, well and site are kept."""
    of_channel = re.compile(rf"(.+)_(?:{'|'.join(map(re.escape, channels))})", re.IGNORECASE)
    kept = {name: table[name] for name in table if name in columns.values() or not of_channel.fullmatch(name)}
    for name in table.columns.difference(list(kept), sort=False):
        short = name.rpartition("_")[0]
        if simple(short) in ("plate", "well", "site"):
            kept.setdefault(short, table[name])
    said = recognise(pd.DataFrame(kept, table.index), columns, str(path))
    if "well" not in said:
        raise UserError(f"{path} has no column of wells. Add Metadata_Well, or give data.columns.well=NAME.")
    for name in said.columns.intersection(["plate", "well", "site"]):
        if (blank := said[name].isna()).any():
            raise UserError(
                f"{path} has no {name} in row {listing(said.index[blank] + 1, 5)} below the header."
            )
    return said


def _paths(given: dict[str, pd.Series]) -> pd.Series:
    if "filename" in given:
        folders = (given["pathname"].str.rstrip("/\\") + "/").fillna("") if "pathname" in given else ""
        return (folders + given["filename"]).str.replace("\\", "/")
    local = given["url"].str.replace(r"^file:(?://)?(?:/([A-Za-z]:))?", r"\1", regex=True)
    return local.map(unquote, na_action="ignore").astype("string").str.replace("\\", "/")


def _frames(given: dict[str, pd.Series]) -> pd.Series | int:
    return pd.to_numeric(given["frame"], errors="coerce").fillna(-1).astype(int) if "frame" in given else -1


def _sites(fields: pd.DataFrame, paths: pd.Series) -> pd.Series:
    """From the file names if a known microscope wrote them; otherwise a well's rows are numbered."""
    for layout in LAYOUTS.values():
        named = match_names(paths.fillna(""), re.compile(rf"^{layout}\.\w+$", re.IGNORECASE))
        if named["site"].count() == len(paths):
            return named["site"]
    keys = list(fields.columns.intersection(["plate", "well", "z", "time"]))
    return (fields.groupby(keys, dropna=False).cumcount() + 1).astype("string")


def _located(paths: pd.Series, beside: Path) -> pd.Series:
    """Tables outlive the folders that they name. The paths' last parts are also sought beside the table."""
    if paths.str.contains("://").any():
        raise UserError(
            f"The table lists files such as {paths[paths.str.contains('://')].iloc[0]}, and nothing is "
            "downloaded. Fetch them, and give their local paths in the table."
        )
    split = paths.str.rpartition("/")
    folders = {text: PurePosixPath(text) for text in split[0].unique()}
    sample = split.iloc[:: len(split) // 200 + 1]
    candidates = [{text: base / Path(text).expanduser() for text in folders} for base in (beside, Path.cwd())]
    for kept in range(max(len(folder.parts) for folder in folders.values()) - 1, -1, -1):
        candidates.append(
            {text: beside.joinpath(*place.parts[::-1][:kept][::-1]) for text, place in folders.items()}
        )
    for moved in candidates:
        distinct = len(set(moved.values())) == len(set(folders.values()))
        if distinct and any((moved[text] / name).exists() for text, _, name in sample.to_numpy()):
            break
    else:
        moved = candidates[0]
    return split[0].map({text: place.as_posix() for text, place in moved.items()}) + "/" + split[2]
