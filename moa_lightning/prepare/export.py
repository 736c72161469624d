"""A microscope's export as one table, with a row for each image file. No pixel is read."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import pandas as pd

from moa_lightning.errors import UserError, listing
from moa_lightning.prepare.indexes import indexed_files, is_index, read_index
from moa_lightning.prepare.load_data import read_load_data
from moa_lightning.prepare.names import INNER_FOLDERS, list_files, parse_names
from moa_lightning.prepare.ome_zarr import plate_images
from moa_lightning.prepare.reading import IMAGE_SUFFIXES
from moa_lightning.screen.wells import normalise_wells

log = logging.getLogger(__name__)

TEXT = ["plate", "well", "site", "z", "time", "stain", "acquisition", "folder", "path"]


@dataclass(frozen=True)
class Export:
    """`files` has the `TEXT` columns, which are missing where nothing gives them, and:

    channel      its number from 1; 0 for a file that holds all channels
    frame        the page to take, or -1 for the whole file
    pixel_size   in µm
    """

    layout: str
    files: pd.DataFrame
    metadata: pd.DataFrame | None = (
        None  # what a load_data table says of each file; the index is that of `files`
    )


def open_export(images: Path, pattern: str | None = None, columns: Mapping[str, str] | None = None) -> Export:
    images = images.resolve()
    if not images.exists():
        raise UserError(f"images={images} does not exist.")
    if images.name.lower().endswith(IMAGE_SUFFIXES):
        raise UserError(
            f"images= takes the folder of a whole export, such as {images.parent}, not one image."
        )
    if images.is_file() and not is_index(images.name):
        files, metadata = read_load_data(images, columns or {})
        return Export("load_data", _completed(files), metadata)
    folder = images if images.is_dir() else Path(_plate_folder(images))
    found = list_files(folder)
    zarr_plates = [table for path in found.zarrs if len(table := plate_images(folder / path))]
    if zarr_plates and pattern is None:
        if found.images:
            log.warning(
                f"{folder} has OME-Zarr plates, so its {len(found.images):,} other images are passed over."
            )
        return Export("OME-Zarr", _completed(_named_by_folder(pd.concat(zarr_plates, ignore_index=True))))
    return export_of(folder, found.images, pattern, [folder / path for path in found.indexes])


def export_of(folder: Path, names: list[str], pattern: str | None, indexes: list[Path]) -> Export:
    """From the paths below `folder`."""
    layout, files, others = parse_names(folder, names + _lost_files(folder, names, indexes), pattern)
    if others:
        log.warning(f"{len(others):,} images do not fit {layout} and are passed over: {listing(others, 3)}.")
    files = _completed(_numbered_channels(files))
    rows_of = files.groupby("folder").indices
    for index in indexes:
        home = _plate_folder(index)
        for place in [place for place in rows_of if f"{place}/".startswith(f"{home}/")]:
            _apply_index(files, files.index[rows_of[place]], index, beside=place == home)
    return Export(layout, _named_by_folder(files))


def _plate_folder(index: Path) -> str:
    return INNER_FOLDERS.sub("", index.parent.as_posix())


def _lost_files(folder: Path, names: list[str], indexes: list[Path]) -> list[str]:
    """Files that an index lists and the export lacks. They are reported like any other missing file."""
    lost = []
    paths = pd.Series(names, dtype="string")
    for index in indexes:
        home = Path(_plate_folder(index))
        prefix = (
            f"{home.relative_to(folder).as_posix()}/".removeprefix("./") if folder in home.parents else ""
        )
        start, end = paths.searchsorted([prefix, prefix + "\U0010ffff"])
        present = {name.rpartition("/")[2].lower() for name in names[start:end]}
        beside = index.parent.relative_to(folder)
        lost += [(beside / name).as_posix() for name in indexed_files(index) if name.lower() not in present]
    return list(dict.fromkeys(lost))


def _numbered_channels(files: pd.DataFrame) -> pd.DataFrame:
    """`w2`, `ch02` and `2` are channel 2, or 3 where the source counts from 0. Words go by the alphabet."""
    if "channel" not in files or files["channel"].isna().all():
        return files.assign(channel=0)
    texts = files["channel"].fillna("1")
    spelt = {text.casefold(): text for text in sorted(texts.unique())}
    parts = {key: re.fullmatch(r"([a-z_ -]*?)(\d{1,4})", key) for key in spelt}
    numbers = {key: int(match[2]) for key, match in parts.items() if match}
    prefixes = {match[1] for match in parts.values() if match}
    if len(numbers) == len(spelt) and len(prefixes) == 1 and prefixes != {"cy"}:
        from_zero = 0 in numbers.values() or prefixes == {"d"}  # Cellomics
        numbers = {key: number + from_zero for key, number in numbers.items()}
        stains = spelt if from_zero or prefixes != {""} else {}
    else:
        numbers, stains = {key: number for number, key in enumerate(sorted(spelt), 1)}, spelt
    keys = texts.map({text: text.casefold() for text in texts.unique()})
    return files.assign(channel=keys.map(numbers).astype(int), stain=keys.map(stains))


def _completed(files: pd.DataFrame) -> pd.DataFrame:
    absent = dict.fromkeys(TEXT) | {"channel": 0, "frame": -1, "pixel_size": float("nan")}
    files = files.assign(**{name: value for name, value in absent.items() if name not in files})
    files = files.astype(dict.fromkeys(TEXT, "string"))
    return files.assign(site=files["site"].fillna("1"))


def _apply_index(files: pd.DataFrame, rows: pd.Index, path: Path, beside: bool) -> None:
    """An index in a folder further up describes the optics, but may cover several plates."""
    index = read_index(path, set(files.loc[rows, "channel"]))
    files.loc[rows, "pixel_size"] = index.pixel_size or float("nan")
    by_name = {stain.casefold(): number for number, stain in index.stains.items()}
    in_file_name = files.loc[rows, "stain"].str.casefold()
    if in_file_name.isin(list(by_name)).all():
        files.loc[rows, "channel"] = in_file_name.map(by_name).astype(int)
    elif index.stains and path.suffix.lower() == ".xml":
        files.loc[rows, "stain"] = files.loc[rows, "channel"].map(index.stains).astype("string")
    if beside and index.plate:
        files.loc[rows, ["plate", "acquisition"]] = index.plate.strip(), index.acquisition


def _named_by_folder(files: pd.DataFrame) -> pd.DataFrame:
    """Where nothing else names the plates, their folders do. One lone plate is left for `plate=` to name."""
    unnamed = files[files["plate"].isna()] if "plate" in files else files
    if unnamed.empty:
        return files
    folders = unnamed["folder"].astype("string")
    for _ in range(3):
        if not _splits_a_plate(unnamed, folders):
            break
        folders = folders.str.replace(r"/[^/]*$", "", regex=True)
    places = [PurePosixPath(place) for place in folders.unique()]
    depth = next(n for n in range(1, 99) if len({place.parts[-n:] for place in places}) == len(places))
    names = folders.map({str(place): "_".join(place.parts[-depth:]) for place in places})
    if "prefix" in unnamed and unnamed["prefix"].groupby(folders).nunique().max() > 1:
        names = unnamed["prefix"].fillna(names)
    files = files.copy()
    files.loc[unnamed.index, "folder"] = folders
    if names.nunique() > 1 or len(unnamed) < len(files):
        files.loc[unnamed.index, "plate"] = names
    return files


def _splits_a_plate(files: pd.DataFrame, folders: pd.Series) -> bool:
    """Whether these are folders for each well, channel or site, not for each plate."""
    if folders.nunique() == 1:
        return False
    if (
        "channel" in files
        and files["channel"].groupby(folders).nunique().max() == 1 < files["channel"].nunique()
    ):
        return True
    names = folders.drop_duplicates().str.replace(r".*/", "", regex=True)
    wells = normalise_wells(names.str.replace(r"(?i)^well[ _]?", "", regex=True))
    sites = names.str.fullmatch(r"(?i)(?:site|field|s|f|z|zstep|plane)[ _-]?\d+")
    return bool(sites.all() or wells.eq(files.loc[names.index, "well"]).all())
