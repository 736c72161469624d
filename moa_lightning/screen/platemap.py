"""Joining plate maps, and the tables that they lead to, onto a screen's rows."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from moa_lightning.errors import UserError, listing
from moa_lightning.screen.columns import COLUMN, INTERNAL, KNOWN, ROW, find, simple
from moa_lightning.screen.layouts import LAYOUT, place_maps
from moa_lightning.screen.maps import Map, read_maps
from moa_lightning.screen.screen import group_codes
from moa_lightning.screen.values import folded, one_spelling, respell

log = logging.getLogger(__name__)


def join_platemaps(
    table: pd.DataFrame, paths: Sequence[str | Path], columns: Mapping[str, str]
) -> pd.DataFrame:
    """The same rows in the same order, with the maps' columns. A map overrules what the table says."""
    return join_maps(table, read_maps(paths, columns))


def join_maps(table: pd.DataFrame, maps: list[Map], blanks_join: bool = True) -> pd.DataFrame:
    """`blanks_join`: whether a blank in the table's own columns is a value, rather than not known."""
    join = _Join(table.reset_index(drop=True), blanks_join)
    by_well = [one for one in maps if "well" in one.table]
    lookups = [one for one in maps if "well" not in one.table]
    if by_well and "well" not in table:
        raise UserError(
            f"{by_well[0].path} lists wells, but the data has no well column. "
            f"It has: {listing(shown(table))}. Name it with data.columns.well=."
        )
    for one in lookups:  # barcodes lead to layouts, so they go first
        if "plate" in one.table and "plate" in table:
            join.by_shared_key(one)
    join.by_well(place_maps(by_well, lookups, join.table))
    waiting = [one for one in lookups if "plate" not in one.table or "plate" not in table]
    while ready := next((n for n, one in enumerate(waiting, start=1) if join.shared(one.table)), 0):
        join.by_shared_key(waiting.pop(ready - 1))
    for one in waiting:
        if not one.optional:
            raise UserError(
                f"{one.path} has no well column, and shares no column with the data or the other maps. "
                f"It has: {listing(one.original)}. They have: {listing(shown(join.table))}. "
                "Name its wells with data.columns.well=, or give the shared column the same name."
            )
    return join.table.set_axis(table.index)


def match_rows(table: pd.DataFrame, other: pd.DataFrame, keys: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Numbers for the rows of both, equal where the keys are, whatever their case. Blank equals blank."""
    both = pd.DataFrame(
        {key: pd.concat([respell(side[key], folded) for side in (table, other)]).array for key in keys}
    )
    codes = group_codes(both, keys)
    return codes[: len(table)], codes[len(table) :]


def shown(table: pd.DataFrame) -> list[str]:
    """The columns, without those that the readers add for themselves."""
    return [name for name in table if name not in INTERNAL]


def name_rows(table: pd.DataFrame, keys: list[str]) -> list[str]:
    rows = table[keys].drop_duplicates().astype("string").fillna("(blank)")
    return [" ".join(row) for row in rows.itertuples(index=False)]


class _Join:
    def __init__(self, table: pd.DataFrame, blanks_join: bool) -> None:
        self.table = table
        # Where a column's blank was stated, by the data or by a map, and so can be looked up.
        self.stated = {name: np.full(len(table), blanks_join) for name in table}

    def shared(self, other: pd.DataFrame) -> list[str]:
        return [
            name for name in self._aligned(other) if name in self.table and not name.startswith("unnamed")
        ]

    def by_well(self, maps: list[Map]) -> None:
        if not maps:
            return
        alike: dict[frozenset[str], list[pd.DataFrame]] = {}
        for one in maps:
            alike.setdefault(frozenset(map(simple, one.table)), []).append(one.table)
        where = listing(dict.fromkeys(one.path for one in maps), 3)
        mapped = np.zeros(len(self.table), bool)
        for tables in alike.values():
            other = pd.concat([renamed_like(table, tables[0]) for table in tables], ignore_index=True)
            other = self._aligned(other.dropna(subset="well"))
            mapped |= self._take(other, self._well_keys(other), where, blanks_overrule=True)
        place = [name for name in ("plate", "well") if name in self.table]
        if len(self.table) and not mapped.any():
            listed = [
                row for one in maps for row in name_rows(one.table, [*one.table.columns.intersection(place)])
            ]
            raise UserError(
                f"No well of the data is in {where}. "
                f"The data has {listing(name_rows(self.table, place), 4)}; the map has {listing(listed, 4)}. "
                "Check the plates' names, or set data.columns.plate=."
            )
        if absent := name_rows(self.table[~mapped], place):
            log.warning(f"{len(absent):,} wells are not in {where}: {listing(absent, 8)}.")

    def by_shared_key(self, one: Map) -> None:
        other = self._aligned(one.table)
        qualifiers = ["cell_line", "batch", "concentration", "moa"]
        shared = sorted(
            self.shared(other), key=lambda name: (name != "plate", name in qualifiers, name == "moa")
        )
        keys = shared[:1]
        if keys != ["plate"]:  # a mechanism may be listed for one dose or line only
            keys += [name for name in shared[1:] if name in ("concentration", "cell_line")]
        for name in shared:
            if name not in [*keys, "moa"] and other.drop_duplicates().duplicated(keys).any():
                keys.append(name)
        found = self._take(other, keys, str(one.path), blanks_overrule=False)
        absent = name_rows(self.table[~found].dropna(subset=keys[0]), keys)
        if absent and not found.any() and not one.optional:
            raise UserError(
                f"{one.path} is joined on {listing(keys)}, but has none of the data's: {listing(absent, 4)}. "
                f"It has: {listing(name_rows(other, keys), 4)}."
            )
        if absent:
            log.warning(
                f"{len(absent):,} values of {listing(keys)} are not in {one.path}: {listing(absent, 8)}."
            )

    def _aligned(self, other: pd.DataFrame) -> pd.DataFrame:
        return renamed_like(other, self.table)

    def _well_keys(self, other: pd.DataFrame) -> list[str]:
        """Line and batch are keys where they tell wells apart. Elsewhere the map sets or corrects them."""
        shared = self.shared(other)
        keys = [name for name in (find(shared, LAYOUT), "plate", "well", "site") if name in shared]
        keys = [name for name in keys if name and other[name].notna().any()]
        for name in "cell_line", "batch":
            if name in shared and self.table[name].notna().any():
                sides = self.table[[*keys, name]].dropna(), other[[*keys, name]].dropna()
                if any(side.drop_duplicates().duplicated(keys).any() for side in sides):
                    keys.append(name)
        return keys

    def _take(self, other: pd.DataFrame, keys: list[str], where: str, blanks_overrule: bool) -> np.ndarray:
        """Copy the other table's values to the rows that match, and say which do."""
        values = [name for name in other if name not in keys and simple(name) not in ROW + COLUMN]
        values = [name for name in values if not name.startswith("unnamed ")]
        mine, theirs = match_rows(self.table, other, keys)
        used = np.isin(theirs, mine)
        if blanks_overrule and (unused := name_rows(other[~used], keys)) and used.any():
            log.info(f"{len(unused):,} wells of {where} are not in the data: {listing(unused, 4)}.")
        other, theirs = other[used], theirs[used]
        distinct = ~pd.Series(match_rows(other, other[:0], keys + values)[0]).duplicated().to_numpy()
        other, theirs = other[distinct].reset_index(drop=True), pd.Index(theirs[distinct])
        if theirs.has_duplicates:
            twice = other[theirs == theirs[theirs.duplicated()][0]]
            differing = next(name for name in values if twice[name].nunique(dropna=False) > 1)
            raise UserError(
                f"{where}: {listing(keys)} {name_rows(twice, keys)[0]} has different rows, with {differing} "
                f"{listing(name_rows(twice, [differing]), 4)}. Keep one (two mechanisms are written a|b). "
                "Maps of different plates need a plate column, or the plate's name in the file's name."
            )
        rows = theirs.get_indexer(pd.Index(mine))
        rows[self.table[keys[0]].isna().to_numpy() & ~self.stated[keys[0]]] = -1
        taken, found = other[values].reindex(rows).reset_index(drop=True), rows >= 0
        says_something = taken.notna().any(axis=1)
        for name, new in taken.items():
            overrule = (
                says_something if blanks_overrule and name not in ("cell_line", "batch") else new.notna()
            )
            self._set(str(name), new, overrule, where)
            self.stated[name] = self.stated.get(name, False) | found
        return found

    def _set(self, name: str, new: pd.Series, overrule: pd.Series, where: str) -> None:
        if name in self.table:
            old = self.table[name]
            if name != "concentration":
                old, new = respell(old, str.strip), respell(new, str.strip)
            before, after = match_rows(old.to_frame(), new.to_frame(), [name])
            if (changed := overrule & old.notna() & (before != after)).any():
                place = [*self.table.columns.intersection(["plate", "well"])] or [name]
                log.info(f"{where} changes {name} for {listing(name_rows(self.table[changed], place), 4)}.")
            new = old.mask(overrule, new)
        self.table[name] = one_spelling(new) if name in KNOWN and name != "concentration" else new


def renamed_like(table: pd.DataFrame, model: pd.DataFrame) -> pd.DataFrame:
    """`Broad Sample` in one table is `broad_sample` in another."""
    free = [name for name in model if name not in table]
    renamed = {find(table.columns.difference(model.columns), [name]): name for name in free}
    return table.rename(columns=renamed)
