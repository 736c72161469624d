"""From what a store or table says of its rows to a screen's metadata: maps, exclusions and defaults."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from moa_lightning.errors import UserError, listing, not_among
from moa_lightning.screen.columns import (
    COLUMN,
    DOSE_UNIT,
    KNOWN,
    REPLICATE,
    ROW,
    find,
    known_names,
    recognise,
    simple,
)
from moa_lightning.screen.design import WELL, Design
from moa_lightning.screen.layouts import LAYOUT
from moa_lightning.screen.maps import read_maps
from moa_lightning.screen.platemap import join_maps, match_rows, name_rows, renamed_like, shown
from moa_lightning.screen.roles import FLAG, IMAGE_NUMBER, TIME, is_place
from moa_lightning.screen.tables import all_files, read_table
from moa_lightning.screen.values import folded, one_spelling, respell

log = logging.getLogger(__name__)

DEFAULTS = {"cell_line": "unknown", "batch": "1", "plate": "1", "well": "unknown", "site": "1"}
NO_LABEL = ["na", "n/a", "#n/a", "nan", "<na>", "null"]  # as R, Excel and pandas write a blank
YES = ["1", "true", "yes", "y", "x"]


class Describer:
    """Holds the `data.*` keys. Their tables are read at once, so that a mistake shows before long work."""

    def __init__(
        self,
        design: Design,
        platemap: Sequence[str | Path],
        exclude: Sequence[str | Path],
        columns: Mapping[str, str],
        strict: bool,
    ) -> None:
        for name in columns.keys() - KNOWN.keys():
            raise not_among("data.columns", name, "a known column", KNOWN)
        if not design.label or not design.perturbation:
            raise UserError("data.label and data.perturbation each need the name of a column.")
        self.design, self.strict = design, strict
        roles = {"perturbation": design.perturbation, "label": design.label, "reagent": design.reagent}
        self.named = {key: str(name) for key, name in roles.items() if name is not None}
        self._theirs = dict(columns)
        self._stand_ins: dict[str, str] = {}
        # A column that the design names keeps that name, and is taken for no other known column.
        own = {name: name for name in self.named.values() if not self._known_as(name)}
        self.columns = {**columns, **own}
        self.maps = read_maps(platemap, self.columns, self._column(design.perturbation))
        self._exclusions = {
            path: recognise(read_table(path), self.columns, str(path))
            for path in all_files("data.exclude", exclude)
        }
        self.files = {path.resolve() for path in [*self._exclusions, *(one.path for one in self.maps)]}
        self.map_columns = {name for one in self.maps for name in one.table}
        plates = [one.table["plate"].dropna() for one in self.maps if "plate" in one.table]
        self.mapped_plates = {plate.casefold() for column in plates for plate in column.unique()}
        listed = [name for table in self._exclusions.values() for name in table if not is_place(name)]
        spellings = [name for names in KNOWN.values() for name in names]
        self._keys = {
            *spellings,
            *ROW,
            *COLUMN,
            *DOSE_UNIT,
            *REPLICATE,
            *LAYOUT,
            *IMAGE_NUMBER,
            *TIME,
            "tablenumber",
        }
        self._keys |= {simple(name) for name in [*self.columns, *self.map_columns, *listed]}

    def _known_as(self, name: str) -> str | None:
        theirs = (known for known, given in self._theirs.items() if simple(str(given)) == simple(name))
        return next(theirs, None) or next((known for known in KNOWN if simple(known) == simple(name)), None)

    def _column(self, name: str) -> str:
        """Our name for a column that the design names."""
        return self._known_as(name) or self._stand_ins.get(name, name)

    def is_key(self, name: str) -> bool:
        """Whether describing a row may need this column."""
        return simple(name) in self._keys or bool(FLAG.fullmatch(simple(name)))

    def check_columns(self, names: Sequence[str], where: str, is_store: bool = False) -> None:
        """Every column that a key names has to be somewhere. `names` has the likely metadata first."""
        mapped = [name for one in self.maps for name in one.original]
        names, likely = [*names, *mapped], [*names[:20], *mapped]
        found = known_names(names, self.columns)
        for known, theirs in self._theirs.items():
            renamed = (is_store or not self.strict) and known in found.values()
            if not find(names, [str(theirs)]) and not renamed:
                raise not_among(f"data.columns.{known}", theirs, f"a column of {where}", likely)
        for key, name in self.named.items():
            for known in KNOWN.keys() & found.values():  # a store has `treatment` as `compound`
                if self._column(name) not in found.values() and simple(name) in KNOWN[known]:
                    self._stand_ins[name] = known
            present = self._column(name) in found.values()
            if self.strict and not present and name not in ("moa", "compound"):
                what = f"a column of {where}" + (" or its plate maps" if self.maps else "")
                raise not_among(f"data.{key}", name, what, likely)
        pairs = (pair for one in self.maps for pair in known_names(one.original, self.columns).items())
        if taken := {
            f"{ours} from {theirs}": None for theirs, ours in pairs if simple(theirs) != simple(ours)
        }:
            log.info(f"In the plate maps: {listing(taken)}.")

    def describe(
        self, keys: pd.DataFrame, where: str, is_store: bool = False
    ) -> tuple[pd.DataFrame, np.ndarray]:
        """The metadata of these rows, whose columns have our names, and which rows are not excluded."""
        table = recognise(keys, {name: name for name in self.columns}, where)
        before, table = table, join_maps(table, self.maps, blanks_join=not is_store)
        perturbation, label = self._column(self.design.perturbation), self._column(self.design.label)
        if label != perturbation and {perturbation, label} <= {*before} and label not in self.map_columns:
            table[label] = _labels_after_correction(before[perturbation], table[perturbation], before[label])
        _fill_from_plate(table)
        kept = ~self._excluded(table)
        if not kept.any():
            raise UserError(f"data.exclude leaves nothing of {where}.")
        stated = [name for name in ("batch", find(table, REPLICATE)) if name and name in table]
        for name, default in DEFAULTS.items():
            table[name] = table.get(name, pd.Series(index=table.index)).astype("string").fillna(default)
        for name in stated:
            _tell_plates_apart(table, name)
        for name in self.named.values():
            source = self._column(name)
            if source in table and name != "concentration":
                table[name] = one_spelling(table[source])
            elif name not in table:
                table[name] = pd.Series(dtype="string")
        if "concentration" not in table:
            table["concentration"] = np.nan
        if (label := self.design.label) not in [self.design.perturbation, *DEFAULTS, "concentration"]:
            table[label] = table[label].mask(table[label].str.casefold().isin(NO_LABEL))
        if flags := [name for name in table if FLAG.fullmatch(simple(name))]:
            raised = [respell(table[name], str.casefold).isin(YES) for name in flags]
            table["bad_image"] = np.any(raised, axis=0)
        self._check_controls(table[self.design.perturbation], where)
        first = dict.fromkeys([*DEFAULTS, self.design.perturbation, "concentration", self.design.label])
        return table[[*first, *(name for name in table if name not in first)]], kept

    def _excluded(self, table: pd.DataFrame) -> np.ndarray:
        """A row of `data.exclude` names all that agrees with its filled cells."""
        excluded = np.zeros(len(table), bool)
        for path, listed in self._exclusions.items():
            listed = renamed_like(listed, table)
            keys = [name for name in listed if name in table and simple(name) not in ROW + COLUMN]
            keys = keys if "well" in listed else [name for name in listed if name in table]
            lacking = [name for name in DEFAULTS if name in listed and name not in table]
            lacking = [name for name in lacking if (listed[name].dropna() != DEFAULTS[name]).any()]
            if not keys or {"well", "site"} & {*lacking}:
                raise UserError(
                    f"data.exclude={path} has the columns {listing(listed)}, but the data has "
                    f"{listing(shown(table))}. Name what to leave out by columns that the data has."
                )
            unmatched = []
            for filled, rows in listed.groupby([listed[key].notna() for key in keys]):
                if used := [key for key, has in zip(keys, filled, strict=True) if has]:
                    mine, theirs = match_rows(table, rows, used)
                    excluded |= np.isin(mine, theirs)
                    unmatched += name_rows(rows[~np.isin(theirs, mine)], used)
            if unmatched:
                log.warning(
                    f"{len(unmatched)} rows of {path} match nothing in the data: {listing(unmatched, 8)}."
                )
        if excluded.any():
            places = name_rows(table[excluded], [name for name in ("plate", "well", "site") if name in table])
            log.info(f"Left out, as data.exclude says: {listing(places, 8)}.")
        return excluded

    def _check_controls(self, perturbations: pd.Series, where: str) -> None:
        names = perturbations.dropna().unique()
        if not len(names):
            log.warning(
                f"Nothing says what the wells of {where} got: there is no {self.design.perturbation}. "
                "Give data.platemap=, or name the column with data.perturbation=."
            )
            return
        present = {str(name).casefold() for name in names}
        for key, given in {"control": self.design.control, "positive": self.design.positive}.items():
            absent = [name for name in given if name.strip().casefold() not in present]
            if absent and given != Design.control:
                error = not_among(f"data.{key}", absent[0], f"a {self.design.perturbation} of {where}", names)
                if self.strict and len(absent) == len(given):
                    raise error
                log.warning(str(error))


def _labels_after_correction(old: pd.Series, new: pd.Series, labels: pd.Series) -> pd.Series:
    """Where labels go with perturbations, a well that a map gives another one does not keep the old label."""
    old, new = respell(old, folded), respell(new, folded)
    changed = old.notna() & (old != new).fillna(True)
    if not changed.any() or (labels.groupby(old).nunique() > 1).any():
        return labels
    renamed = (new.groupby(old).transform("nunique") == 1) & ~new.isin(old)  # a name was only misspelt
    return labels.mask(changed & ~renamed, new.map(labels.groupby(old).first()))


def _fill_from_plate(table: pd.DataFrame) -> None:
    """A well that the map lacks is still of its plate's line and batch."""
    for name in table.columns.intersection(["cell_line", "batch", "plate"]):
        if table[name].isna().any():
            plates = (
                table["plate"].fillna("") if "plate" in table and name != "plate" else np.zeros(len(table))
            )
            stated = table[name].groupby(plates)
            table[name] = table[name].fillna(
                stated.transform("first").where(stated.transform("nunique") == 1)
            )


def _tell_plates_apart(table: pd.DataFrame, by: str) -> None:
    """Plates are told apart by line and name. Where batches or replicates reuse a name, theirs joins it."""
    wells = table[[*WELL, by]].dropna().drop_duplicates()
    if len(reused := wells.loc[wells.duplicated(WELL), "plate"].unique()):
        log.info(f"Wells of plate {listing(reused, 4)} recur by {by}, so these plates are named {by}/plate.")
        rename = table["plate"].isin(reused) & table[by].notna()
        table["plate"] = table["plate"].mask(rename, table[by] + "/" + table["plate"])
