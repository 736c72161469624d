"""The distinct places (file, plate, well, site...) of a feature table, gathered while it is read."""

import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from moa_lightning.errors import UserError, listing
from moa_lightning.screen.blocks import Block
from moa_lightning.screen.columns import find, has_wells, simple
from moa_lightning.screen.design import IMAGE, WELL
from moa_lightning.screen.exports import FILE
from moa_lightning.screen.platemap import name_rows
from moa_lightning.screen.roles import IMAGE_NUMBER, MEASUREMENT, OBJECT, TIME
from moa_lightning.screen.screen import Level, first_rows, group_codes
from moa_lightning.screen.tables import stem

log = logging.getLogger(__name__)

PLACE = "#place"  # a row's position among the places


class Survey:
    def __init__(self, is_key: Callable[[str], bool]) -> None:
        self.rows = np.zeros(0, np.int64)  # of each place
        self.has_objects = False
        self._is_key = is_key
        self._places: dict[tuple[tuple[str, str], ...], int] = {}
        self._bins: dict[tuple[str, str], int] = {}
        self._bin_of: list[int] = []
        self._first_object: list[object] = []
        self._per_place: dict[str, np.ndarray | None] = {}  # None once a feature has differed within a place

    def add(self, block: Block) -> tuple[Block, np.ndarray]:
        """The block with its places' numbers for their columns, and for each row a bin that holds its plate."""
        table = block.metadata
        if not has_wells(table, {}) and not find(table, IMAGE_NUMBER):
            table = table.assign(**{"#row": np.arange(len(table)) + self.rows.sum() + 1})
        keys = [name for name in table if name.startswith("#") or self._is_key(name)]
        codes = group_codes(table, keys)
        first = first_rows(codes)
        number = find(table, OBJECT)
        self.has_objects |= number is not None
        objects = table[number].iloc[first].tolist() if number else [None] * len(first)
        found = []
        for *values, first_object in zip(
            *(np.asarray(table[key].iloc[first], object) for key in keys), objects, strict=True
        ):
            pairs = zip(keys, values, strict=True)
            place = tuple((key, str(value)) for key, value in pairs if isinstance(value, str | int))
            if place not in self._places:
                self._places[place] = len(self._places)
                stated = dict(place)
                plate = stated.get("cell_line", ""), stated.get("plate") or stated[FILE]
                self._bin_of.append(self._bins.setdefault(plate, len(self._bins)))
                self._first_object.append(first_object)
            found.append(self._places[place])
        places = np.array(found, np.int32)[codes]
        self.rows = _grown(self.rows, len(self._places), 0)
        self.rows[found] += np.bincount(codes)
        self._watch(block, places)
        rest = table.drop(columns=keys).assign(**{PLACE: places})
        return Block(rest, block.names, block.values), np.array([self._bin_of[n] for n in found])[codes]

    @property
    def bins(self) -> np.ndarray:
        return np.array(self._bin_of)

    def places(self) -> pd.DataFrame:
        return pd.DataFrame(list(map(dict, self._places)), dtype="string")

    def _watch(self, block: Block, places: np.ndarray) -> None:
        for name, values in zip(block.names, block.values, strict=True):
            if name not in self._per_place:
                self._per_place[name] = None if MEASUREMENT.search(name) else np.zeros(0, np.float32)
            if (held := self._per_place[name]) is not None:
                held = _grown(held, len(self._places), np.nan)
                unset = np.isnan(held[places])
                held[places[unset]] = values[unset]
                self._per_place[name] = (
                    None if ((held[places] < values) | (held[places] > values)).any() else held
                )

    def same_within_images(self) -> dict[str, np.ndarray]:
        """Numbers that differ between images but never between their cells: a dose, say. They are metadata."""
        n_places = len(self._places)
        held = {
            name: _grown(v, n_places, np.nan)[:n_places]
            for name, v in self._per_place.items()
            if v is not None
        }
        return {name: v for name, v in held.items() if pd.Series(v[self.rows[:n_places] >= 5]).nunique() > 1}

    def level(self, places: pd.DataFrame, kept: np.ndarray, counted: bool, files: Sequence[Path]) -> Level:
        """What a row is. `places` are described; `counted` says that rows come with a number of cells."""
        table = places.assign(**{"#rows": self.rows[: len(places)], "#first": self._first_object})[kept]
        for name in table.columns:
            if simple(name) in TIME and (table.groupby(WELL)[name].nunique() > 1).any():
                raise UserError(
                    f"The wells were measured at several values of {name}: {listing(table[name].unique(), 6)}. "
                    f"List all but one in a table with the column {name}, and give it as data.exclude=."
                )
        in_file = table.groupby([*IMAGE, FILE], sort=False)["#rows"].transform("sum")
        cells = self.has_objects or (not counted and (in_file > 1).mean() >= 0.2)
        if cells:  # a well's cells may be spread over files, but then their numbers differ
            parts = table.dropna(subset="#first").drop_duplicates([*IMAGE, "#first", FILE])
            twice = parts[parts.duplicated([*IMAGE, "#first"], keep=False)]
        else:
            twice = table[table.duplicated(IMAGE, keep=False) | (table["#rows"] > 1)]
        if len(twice):
            one = twice[group_codes(twice, IMAGE) == 0]
            names = listing(dict.fromkeys(files[int(number)] for number in one[FILE]), 3)
            raise UserError(
                f"Well {name_rows(one, ['plate', 'well'])[0]} is in the data more than once, in {names}. Give "
                "each measurement once; name what tells them apart with data.columns.plate= or data.columns.site=."
            )
        return "cell" if cells else "image" if table.duplicated(WELL).any() else "well"


def _grown(values: np.ndarray, size: int, fill: float) -> np.ndarray:
    if len(values) >= size:
        return values
    return np.concatenate([values, np.full(2 * size - len(values), fill, values.dtype)])


def name_places(places: pd.DataFrame, files: Sequence[Path], mapped_plates: set[str], where: str) -> None:
    """Give plates, wells and sites a name where the table does not. `places` are recognised."""
    image = find(places, IMAGE_NUMBER)
    file = places[FILE].astype(int).to_numpy()
    several = " of file " + (places[FILE].astype(int) + 1).astype("string") if len(files) > 1 else ""
    if "well" not in places or places["well"].isna().all():
        places["well"] = "image " + places[image] + several if image else "row " + places["#row"]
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
