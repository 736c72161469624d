"""A plate's name, its metadata, and whether the store has it already."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from moa_lightning.errors import UserError, listing, not_among
from moa_lightning.files import digest
from moa_lightning.screen.describe import Describer
from moa_lightning.screen.design import Design
from moa_lightning.screen.plate_writer import PlateWriter
from moa_lightning.screen.platemap import join_maps
from moa_lightning.screen.store import Plate, PlateTaken, Store

log = logging.getLogger(__name__)

# One plate, some plates, or {new name: name in the source}.
Plates = str | Sequence[str] | Mapping[str, str] | None


@dataclass(frozen=True)
class PlateMaps:
    """What says what each well got."""

    paths: Sequence[str | Path] = ()
    columns: Mapping[str, str] = field(default_factory=dict)  # the user's name for a known column
    exclude: Sequence[str | Path] = ()
    design: Design = field(default_factory=Design)

    def join(self, table: pd.DataFrame) -> pd.DataFrame:
        """The rows that are not excluded, under their own index, with the maps' columns."""
        describer = Describer(self.design, self.paths, self.exclude, self.columns, strict=False)
        table = join_maps(table, describer.maps)
        if not self.exclude:
            return table
        return table[
            Describer(self.design, (), self.exclude, {}, strict=False).describe(table, "the source")[1]
        ]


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


def add_plates(store: Store, plates: Sequence[Identity], write: Callable[[int, PlateWriter], None]) -> None:
    """Call `write` with the position of each plate that the store lacks and no other process is adding."""
    for number, (plate, new) in enumerate(zip(plates, _still_to_add(store, plates), strict=True)):
        if new:
            with suppress(PlateTaken), store.add_plate(*plate.key) as writer:
                write(number, writer)
    if busy := [plate.name for plate in plates if not store.has_plate(*plate.key)]:
        raise UserError(
            f"Another process is still adding plate {listing(busy)} to {store.path}. All others are in. Let "
            "it finish; if it has been stopped, give this command again."
        )


def _still_to_add(store: Store, plates: Sequence[Identity]) -> list[bool]:
    """Whether the store lacks each plate. Raises, before any work, if one clashes with a plate there."""
    held = store.plates()
    by_images: dict[str, list[Plate]] = {}
    lines: dict[str, set[str]] = {}
    for plate in held:
        by_images.setdefault(plate.source.partition("-")[0], []).append(plate)
        lines.setdefault(plate.name, set()).add(plate.cell_line)
    wanted = []
    for new in plates:
        twins = by_images.get(new.images, [])
        twin = next((plate for plate in twins if plate.name == new.name), twins[0] if twins else None)
        if twin and twin.name != new.name and twin.name not in {plate.name for plate in plates}:
            log.warning(
                f"Plate {new.name} has the very same images as plate {twin.name}. If it is a copy, delete "
                f"one of them from {twin.folder.parent}: a cell that is in both training and test inflates "
                "the scores."
            )
        if twin and twin.name == new.name and (twin.cell_line, twin.name, twin.source) != new.key:
            raise UserError(
                f"{store.path} already has plate {twin.name}, prepared from these images with another plate "
                "map or setting. To correct its metadata, give data.platemap= to the command that reads "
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
