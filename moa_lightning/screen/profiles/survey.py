"""The distinct places (file, plate, well, site...) of a feature table, gathered while it is read."""

from collections.abc import Callable, Sequence
from itertools import groupby, repeat
from operator import itemgetter
from pathlib import Path

import numpy as np
import pandas as pd

from moa_lightning.errors import UserError, listing
from moa_lightning.screen.columns import COLUMN, FILE, INTERNAL, ROW, ROW_NUMBER, find, has_wells, simple
from moa_lightning.screen.design import IMAGE, WELL
from moa_lightning.screen.frames import numbered, values_at
from moa_lightning.screen.platemap import name_rows
from moa_lightning.screen.profiles.blocks import Block
from moa_lightning.screen.profiles.cellprofiler import IMAGE_KEY
from moa_lightning.screen.roles import IMAGE_NUMBER, MEASUREMENT, OBJECT, TIME
from moa_lightning.screen.screen import Level, first_rows, group_codes

PLACE = "#place"  # a row's position among the places


class Survey:
    def __init__(self, is_key: Callable[[str], bool], level: Level | None) -> None:
        """A run is the rows that seem, by their own columns, to be of one well (or image, by `level`)."""
        self.has_objects = False
        self._is_key, self._level = is_key, level
        self._places: dict[tuple[tuple[str, ...], tuple[object, ...]], int] = {}  # by columns and values
        self._plates: dict[tuple[object, ...], int] = {}
        self._runs: dict[tuple[object, ...], int] = {}
        self._facts = np.zeros((0, 3), np.int64)  # for each place: its rows, plate and run
        self._first_object: list[object] = []
        self._per_place: dict[str, np.ndarray | None] = {}  # None once a feature has differed within a place

    def add(self, block: Block) -> Block:
        """The block with its places' numbers in the place of their columns."""
        table = block.metadata
        placed = has_wells(table, {})
        if not placed and not find(table, IMAGE_NUMBER):
            table = table.assign(**{ROW_NUMBER: np.arange(len(table)) + self.rows.sum() + 1})
        keys = [name for name in table if name in INTERNAL or self._is_key(name)]
        codes = group_codes(table, keys)
        first = first_rows(codes)
        stated = {key: values_at(table[key], first) for key in keys}
        n_known = len(self._places)
        found = numbered(zip(repeat(tuple(keys)), zip(*stated.values(), strict=True)), self._places)

        plate = [key for key in ("cell_line", "plate" if "plate" in keys else FILE) if key in keys]
        well = ["well"] if "well" in keys else [find(keys, ROW), find(keys, COLUMN)]
        image = (
            ["site"]
            if "site" in keys and placed
            else [FILE, ROW_NUMBER, *IMAGE_KEY, find(keys, IMAGE_NUMBER)]
        )
        run = [*plate, *well, *(image if self._level == "image" or not placed else [])]
        self._facts = _grown(self._facts, len(self._places), 0)
        self._facts[found, 0] += np.bincount(codes)
        for column, (names, numbers) in enumerate([(plate, self._plates), (run, self._runs)], start=1):
            values = zip(*(stated[name] for name in names if name in stated), strict=True)
            self._facts[found, column] = numbered(values, numbers)

        number = find(table, OBJECT)
        self.has_objects |= number is not None
        new = first[found >= n_known]
        self._first_object += table[number].iloc[new].tolist() if number else [None] * len(new)
        places = found.astype(np.int32)[codes]
        self._watch(block, places)
        return Block(table.drop(columns=keys).assign(**{PLACE: places}), block.names, block.values)

    @property
    def rows(self) -> np.ndarray:
        return self._facts[: len(self._places), 0]

    @property
    def plates(self) -> np.ndarray:
        """For each place, a number that all of its plate share, as far as the table itself tells."""
        return self._facts[: len(self._places), 1]

    @property
    def runs(self) -> np.ndarray:
        return self._facts[: len(self._places), 2]

    def runs_of(self, block: Block) -> np.ndarray:
        return self.runs[block.metadata[PLACE].to_numpy()]

    def places(self) -> pd.DataFrame:
        stretches = groupby(self._places, key=itemgetter(0))
        tables = [
            pd.DataFrame([row for _, row in places], columns=keys, dtype=object) for keys, places in stretches
        ]
        return pd.concat(tables, ignore_index=True).astype("string")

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
        """Numbers that differ between images but never between their cells are metadata: a dose, say."""
        n_places = len(self._places)
        held = {
            name: _grown(v, n_places, np.nan)[:n_places]
            for name, v in self._per_place.items()
            if v is not None
        }
        return {name: v for name, v in held.items() if pd.Series(v[self.rows >= 5]).nunique() > 1}

    def level(self, places: pd.DataFrame, kept: np.ndarray, counted: bool, files: Sequence[Path]) -> Level:
        """What a row is. `places` are described; `counted` says that rows come with a number of cells."""
        table = places.assign(**{"#rows": self.rows, "#first": self._first_object})[kept]
        for name in table.columns:
            if simple(name) in TIME and (table.groupby(WELL)[name].nunique() > 1).any():
                raise UserError(
                    f"The wells were measured at several values of {name}: "
                    f"{listing(table[name].unique(), 6)}. List all but one in a table with the column "
                    f"{name}, and give it as data.exclude=."
                )
        in_file = table.groupby([*IMAGE, FILE], sort=False)["#rows"].transform("sum")
        # Profiles may carry a mean of their object numbers; a table of wells may have a row too many.
        share = (in_file > 1).mean()
        cells = share > 0 if self.has_objects else in_file.median() > 9 if counted else share >= 0.2
        if cells:  # a well's cells may be spread over files, but then their numbers differ
            parts = table.dropna(subset="#first").drop_duplicates([*IMAGE, "#first", FILE])
            twice = parts[parts.duplicated([*IMAGE, "#first"], keep=False)]
        else:
            twice = table[table.duplicated(IMAGE, keep=False) | (table["#rows"] > 1)]
        if len(twice):
            one = twice[group_codes(twice, IMAGE) == 0]
            names = listing(dict.fromkeys(files[int(number)] for number in one[FILE]), 3)
            raise UserError(
                f"Well {name_rows(one, ['plate', 'well'])[0]} is in the data more than once, in {names}. "
                "Give each measurement once, or name the column that tells them apart with "
                "data.columns.plate= or data.columns.site=."
            )
        return "cell" if cells else "image" if table.duplicated(WELL).any() else "well"


def _grown(values: np.ndarray, size: int, fill: float) -> np.ndarray:
    if len(values) >= size:
        return values
    return np.concatenate([values, np.full((2 * size - len(values), *values.shape[1:]), fill, values.dtype)])
