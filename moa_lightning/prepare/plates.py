"""A plate's name, its metadata, and whether the store has it already."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from moa_lightning.errors import UserError, not_among
from moa_lightning.files import digest
from moa_lightning.screen.platemap import join_platemaps
from moa_lightning.screen.store import Store

log = logging.getLogger(__name__)

# One plate, some plates, or {new name: name in the source}.
Plates = str | Sequence[str] | Mapping[str, str] | None


@dataclass(frozen=True)
class PlateMaps:
    """What says what each well got."""

    paths: Sequence[Path] = ()
    columns: Mapping[str, str] = field(default_factory=dict)  # the user's name for a known column

    def join(self, table: pd.DataFrame) -> pd.DataFrame:
        return join_platemaps(table, self.paths, self.columns) if self.paths else table


def name_or_select(table: pd.DataFrame, plate: Plates, fallback: str) -> pd.DataFrame:
    """`plate=NAME` names a source's only plate, and picks one of several. A list only ever picks."""
    named = "plate" in table and table["plate"].notna().any()
    if isinstance(plate, str) and not (named and table["plate"].nunique() > 1):
        return table.assign(plate=plate)
    names = table["plate"].astype("string").fillna(fallback) if named else pd.Series(fallback, table.index)
    if plate is None:
        return table.assign(plate=names)
    known = {name.casefold(): name for name in names.unique()}
    asked = [plate] if isinstance(plate, str) else plate
    renamed = {}
    for new, old in asked.items() if isinstance(asked, Mapping) else [(None, name) for name in asked]:
        if (found := known.get(str(old).strip().casefold())) is None:
            error = not_among("plate", old, "a plate of this source", known.values())
            raise UserError(f"{error} To rename one, give 'plate={{NEW:OLD}}'.")
        renamed[found] = found if new is None else str(new)
    return table.assign(plate=names.map(renamed))[names.isin(list(renamed))]


@dataclass(frozen=True)
class Identity:
    cell_line: str  # empty if the plate has several, or none is known
    name: str
    images: str  # a digest of the pixels' source
    settings: str  # and of all else that decides what is stored

    @classmethod
    def of(cls, metadata: pd.DataFrame, images: object, settings: object) -> "Identity":
        lines = metadata["cell_line"].dropna().unique() if "cell_line" in metadata else []
        return cls(
            cell_line=str(lines[0]) if len(lines) == 1 else "",
            name=str(metadata["plate"].iloc[0]),
            images=digest(images),
            settings=digest([settings, metadata.sort_index(axis=1).to_csv(index=False)]),
        )

    @property
    def key(self) -> tuple[str, str, str]:
        """As the store's methods take it."""
        return self.cell_line, self.name, f"{self.images}-{self.settings}"


def still_to_add(store: Store, plates: Sequence[Identity]) -> list[bool]:
    """For each plate, whether the store lacks it. Raises, before any work, if one clashes with a plate there."""
    held = store.plates()
    by_images = {plate.source.partition("-")[0]: plate for plate in held}
    lines: dict[str, set[str]] = {}
    for plate in held:
        lines.setdefault(plate.name, set()).add(plate.cell_line)
    wanted = []
    for new in plates:
        twin = by_images.get(new.images)
        if twin and twin.name != new.name and twin.name not in {plate.name for plate in plates}:
            log.warning(
                f"Plate {new.name} has the very same images as plate {twin.name}. If it is a copy, delete one of "
                f"them from {twin.folder.parent}: a cell that is in both training and test inflates the scores."
            )
        if twin and twin.name == new.name and (twin.cell_line, twin.name, twin.source) != new.key:
            raise UserError(
                f"{store.path} already has plate {twin.name}, prepared from these images with another "
                f"plate map or setting. To correct its metadata, give data.platemap= to the command that reads "
                f"the store; to prepare it anew, delete {twin.folder}."
            )
        # A name may recur in another cell line, but only where both lines are known.
        others = lines.get(new.name, set()) - {new.cell_line}
        if others and (not new.cell_line or "" in others):
            raise store.name_taken(new.name)
        wanted.append(not store.has_plate(*new.key))
    if not all(wanted):
        log.info(f"{wanted.count(False)} of {len(wanted)} plates are in {store.path} already.")
    return wanted
