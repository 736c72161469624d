"""Where pre-cut crops come from: an array, a table of paths, or a folder for each class."""

import re
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from moa_lightning.errors import UserError, listing
from moa_lightning.files import cache_folder
from moa_lightning.prepare.names import list_files, match_names, user_pattern
from moa_lightning.prepare.reading import IMAGE_SUFFIXES, Unreadable, read_image
from moa_lightning.screen.columns import recognise
from moa_lightning.screen.tables import read_table

SPLIT_FOLDER = re.compile(r"(?:train|training|val|valid|validation|test)/(?=.+/)", re.IGNORECASE)


@dataclass(frozen=True)
class Precut:
    cells: pd.DataFrame  # its index numbers the crops
    load: Callable[[int], np.ndarray]

    def read(self, number: int) -> np.ndarray:
        """Channels × height × width. The channels are the shorter of the first and the last axis."""
        crop = self.load(number)
        if crop.ndim == 2:
            return crop[None]
        if crop.ndim != 3:
            raise Unreadable(f"it has shape {crop.shape}, which is not one image with channels")
        return np.moveaxis(crop, -1, 0) if crop.shape[-1] < crop.shape[0] else crop


def open_precut(
    crops: Path | None, cells: Path | None, columns: Mapping[str, str], label: str, pattern: str | None
) -> Precut:
    for key, path in {"crops": crops, "cells": cells}.items():
        if path is not None and not path.exists():
            raise UserError(f"{key}={path} does not exist.")
    if crops is not None and crops.suffix.lower() in (".npy", ".npz"):
        if cells is None:
            raise UserError(f"Give cells=TABLE too, with one row for each crop of {crops}.")
        return _array(crops, cells, columns)
    if cells is not None:
        return _listed_files(cells, crops or cells.parent, columns)
    if crops is None:
        raise UserError("Give images=FOLDER (a microscope's export), or crops= and cells= (pre-cut crops).")
    return (
        _class_folders(crops, label, pattern)
        if crops.is_dir()
        else _listed_files(crops, crops.parent, columns)
    )


def _array(crops: Path, cells: Path, columns: Mapping[str, str]) -> Precut:
    table = recognise(read_table(cells), columns, str(cells)).reset_index(drop=True)
    try:
        array = _unzipped(crops) if crops.suffix.lower() == ".npz" else np.load(crops, mmap_mode="r")
    except UserError:
        raise
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(f"crops={crops} is not a whole NumPy array of numbers ({error}).") from error
    if array.ndim not in (3, 4) or array.dtype.kind not in "buif":
        raise UserError(
            f"crops={crops} is a {array.dtype} array of shape {array.shape}, not a stack of crops."
        )
    if len(array) != len(table):
        raise UserError(
            f"{crops} has {len(array)} crops but {cells} has {len(table)} rows. Row i has to describe crop i."
        )
    return Precut(table, array.__getitem__)


def _unzipped(path: Path) -> np.ndarray:
    """NumPy would read all of an .npz into memory. This maps a copy that vanishes with the process."""
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        if len(names) != 1 and "crops.npy" not in names:
            raise UserError(f"{path} holds {listing(names)}. Save the crops alone, or under the name crops.")
        cache_folder().mkdir(parents=True, exist_ok=True)
        with (
            archive.open(names[0] if len(names) == 1 else "crops.npy") as member,
            tempfile.TemporaryFile(dir=cache_folder()) as copy,
        ):
            first_version = np.lib.format.read_magic(member) == (1, 0)
            header = (
                np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
            )
            shape, fortran_order, dtype = header(member)
            if dtype.hasobject:
                raise ValueError("it holds Python objects")
            shutil.copyfileobj(member, copy)
            copy.flush()
            return np.memmap(copy, dtype, "r", shape=shape, order="F" if fortran_order else "C")


def _listed_files(cells: Path, folder: Path, columns: Mapping[str, str]) -> Precut:
    table = recognise(read_table(cells), columns, str(cells)).reset_index(drop=True)
    text = table.astype("string")
    named = [name for name in text if text[name].str.lower().str.endswith(IMAGE_SUFFIXES).any()]
    own = [name for name in named if text[name].dropna().is_unique]  # the field's file would recur
    if len(own) != 1:
        raise UserError(
            f"{cells} needs exactly one column with each cell's own file ({listing(IMAGE_SUFFIXES)}). "
            f"Columns that name files: {listing(named)}."
        )
    paths = text[own[0]].fillna("").str.replace("\\", "/").tolist()
    return Precut(table, lambda number: read_image(folder / Path(paths[number]).expanduser()))


def _class_folders(folder: Path, label: str, pattern: str | None) -> Precut:
    paths = pd.Series(list_files(folder).images, dtype="string")
    parts = paths.map(lambda path: path[found.end() :] if (found := SPLIT_FOLDER.match(path)) else path)
    if paths.empty or not parts.str.contains("/").all():
        raise UserError(
            f"crops={folder} needs all its crops ({listing(IMAGE_SUFFIXES)}) inside a folder for each class, "
            "or a table of them: cells=TABLE."
        )
    table = pd.DataFrame({label: parts.str.partition("/")[0], "path": paths})
    if pattern is not None:
        parsed = match_names(paths, user_pattern(pattern))
        if len(parsed) < len(paths):
            raise UserError(f"pattern= does not match {listing(paths.drop(parsed.index), 3)} in {folder}.")
        table = table.join(parsed.drop(columns=table.columns, errors="ignore"))
    elif (parts.str.count("/") > 1).all():
        table["folder"] = paths.str.rpartition("/")[0]
    files = paths.tolist()
    return Precut(table, lambda number: read_image(folder / files[number]))
