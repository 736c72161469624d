"""Names for the plates, wells and sites that a feature table leaves unnamed."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from moa_lightning.errors import listing
from moa_lightning.screen.columns import FILE, ROW_NUMBER, find
from moa_lightning.screen.design import WELL
from moa_lightning.screen.roles import IMAGE_NUMBER
from moa_lightning.screen.screen import group_codes
from moa_lightning.screen.tables import stem

log = logging.getLogger(__name__)


def name_places(places: pd.DataFrame, files: Sequence[Path], mapped_plates: set[str], where: str) -> None:
    """Give plates, wells and sites a name where the table does not. `places` are recognised."""
    image = find(places, IMAGE_NUMBER)
    file = places[FILE].astype(int).to_numpy()
    several = " of file " + (places[FILE].astype(int) + 1).astype("string") if len(files) > 1 else ""
    if "well" not in places or places["well"].isna().all():
        places["well"] = "image " + places[image] + several if image else "row " + places[ROW_NUMBER]
        log.warning(
            f"{where} has no well column, so each {'image' if image else 'row'} counts as a well of its own. "
            "If it has one, name it with data.columns.well=."
        )
        return
    if "plate" not in places or places["plate"].isna().any():
        names = pd.Series(np.array(_plate_names(places, files), object)[file], dtype="string")
        if "plate" in places:
            places["plate"] = places["plate"].fillna(names)
        elif names.nunique() > 1 or not mapped_plates or names[0].casefold() in mapped_plates:
            places["plate"] = names
            log.info(f"{where} has no plate column; its files name the plates: {listing(names.unique(), 4)}.")
    if image and ("site" not in places or places["site"].isna().all()):
        images = places.groupby(
            [FILE, *places.columns.intersection(["TableNumber"]), image], dropna=False
        ).ngroup()
        order = pd.Series(pd.factorize(images)[0])
        wells = group_codes(places, [*places.columns.intersection(WELL)])
        places["site"] = order.groupby(wells).rank(method="dense").astype(int).astype("string")


def _plate_names(places: pd.DataFrame, files: Sequence[Path]) -> list[str]:
    """A file of many wells is a plate. Files of one well each are grouped by the folders that they are in."""
    paths = [file.resolve() for file in files]
    root = Path(os.path.commonpath([path.parent for path in paths]))
    parts = [
        (*path.parent.relative_to(root).parts, stem(path) if path.is_file() else path.name) for path in paths
    ]
    wells = places.drop_duplicates([FILE, *places.columns.intersection(["well", "site"])])
    deepest = max(map(len, parts))
    one_well_each = len(files) > 1 and wells.groupby(FILE)["well"].nunique().max() == 1
    for depth in range(0 if one_well_each else 1, deepest + 1):
        names = ["/".join(part[:depth]) or root.name for part in parts]
        plates = wells.assign(plate=np.array(names, object)[wells[FILE].astype(int)])
        repeated = plates.duplicated(["plate", *places.columns.intersection(["well", "site"])]).any()
        if (not repeated and one_well_each) or len(set(names)) == len(names):
            break
    return names
