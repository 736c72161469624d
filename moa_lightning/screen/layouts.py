"""Which plates a map is for, where it has no plate column: those that its title or a barcode table names."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from moa_lightning.errors import UserError, listing
from moa_lightning.screen.columns import COLUMN, ROW, find, simple
from moa_lightning.screen.maps import Map
from moa_lightning.screen.tables import KINDS, kind, stem

log = logging.getLogger(__name__)

LAYOUT = ["platemapname", "platemap", "layout", "layoutname", "platelayout", "platemapfile"]


def place_maps(maps: list[Map], lookups: list[Map], table: pd.DataFrame) -> list[Map]:
    """The maps for the plates of `table`. One that is for some of them gets a column that says which."""
    if "plate" not in table:
        return maps
    plates, layout = table["plate"].dropna().unique().tolist(), find(table, LAYOUT)
    listed = [one.table[name] for one in lookups if (name := find(one.table, LAYOUT))]
    layouts = {name for column in ([table[layout], *listed] if layout else []) for name in column.dropna()}
    placed, untitled, spoken_for = [], [], set()
    for one in maps:
        if "plate" in one.table or find(one.table, LAYOUT):
            placed.append(one)
            continue
        titles = {title.casefold() for title in one.titles}
        column, names = str(layout), [name for name in layouts if _without_suffix(name).casefold() in titles]
        if not names:
            column, names = "plate", _plates_named(one.titles, plates)
        if names:
            placed.append(
                replace(one, table=pd.concat([one.table.assign(**{column: name}) for name in names]))
            )
            spoken_for |= _says(one)
        else:
            untitled.append(one)
    # Beside maps of single plates, one with the same columns is of a plate that is not here.
    others = [one for one in untitled if _says(one) & spoken_for]
    if others:
        log.info(
            f"Passed over, as they name no plate of the data: {listing((one.path for one in others), 4)}."
        )
    if untitled and listed and layout and table[layout].nunique() > 1 and not placed:
        raise UserError(
            f"The plates have the layouts {listing(table[layout].dropna().unique(), 6)}, but "
            f"{untitled[0].path} is named after none. Name each map's file or sheet after its layout."
        )
    return [one for one in untitled if not _says(one) & spoken_for] + placed


def _without_suffix(name: str) -> str:
    return stem(Path(name)) if kind(Path(name)) in KINDS else name


def _says(one: Map) -> set[str]:
    return set(map(simple, one.table)) - {"well", "site", *ROW, *COLUMN}


def _plates_named(titles: Sequence[str], plates: list[str]) -> list[str]:
    for title in titles:
        named = [name for name in plates if simple(title) == simple(name)]
        if named := named or [
            name for name in plates if simple(name) in simple(title) and _is_in(name, title)
        ]:
            return [name for name in named if not any(name in other and name != other for other in named)]
    return []


def _is_in(plate: str, title: str) -> bool:
    """As a word, or after `plate`. A bare 1 or A is more likely a version."""
    before = "plate[ _-]?" if re.fullmatch(r"\d{1,3}|\w", plate) else r"(?:plate|(?<![^\W_]))"
    return bool(re.search(rf"{before}{re.escape(plate)}(?![^\W_])", title, re.IGNORECASE))
