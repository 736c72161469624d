"""CellProfiler's exports: a table of images and one for each kind of object, as CSV files or in SQLite."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from moa_lightning.errors import UserError, listing
from moa_lightning.screen import tables
from moa_lightning.screen.columns import NO_CELLS, PREFIX, find
from moa_lightning.screen.frames import numbered, stack_tables, values_at
from moa_lightning.screen.profiles.blocks import Block, Sorter
from moa_lightning.screen.profiles.delimited import Text
from moa_lightning.screen.profiles.shelf import Shelf, stack_blocks
from moa_lightning.screen.profiles.sources import Source, SqlTable
from moa_lightning.screen.roles import Role
from moa_lightning.screen.screen import first_rows, group_codes

log = logging.getLogger(__name__)

IMAGE_KEY = ["TableNumber", "ImageNumber"]  # merged databases tell their parts apart by the first
_OBJECT = re.compile(r"(?:\w+_)?Number_Object_Number|ObjectNumber")
_IMAGES = re.compile(r"(.*?)(?:Per_)?Image", re.IGNORECASE)


@dataclass(frozen=True)
class Export:
    path: Path  # the database, or the folder
    images: Source | None
    objects: dict[str, Source]  # the cells first

    def blocks(self, sorter: Sorter) -> Iterator[Block]:
        """A row for each cell. Whole images are joined together, a few at a time."""
        images = None if self.images is None else _read_images(self.images, sorter)
        numbers: dict[tuple[object, ...], int] = {}
        if images is not None and len({*numbered(_keys(images, np.arange(len(images))), numbers)}) < len(
            images
        ):
            raise UserError(f"{self.path} has one ImageNumber twice. Keep each run in its own folder.")
        per_bin = max(8, 40_000 // sum(len(source.names) for source in self.objects.values()))
        n_kinds = len(self.objects)
        names: dict[str, dict[str, None]] = {name: {} for name in self.objects}
        sizes: Counter[int] = Counter()
        with closing(Shelf()) as shelf:
            for kind, (name, source) in enumerate(self.objects.items()):
                for block in _read_objects(name, source, sorter):
                    block.metadata["#image"] = image = _number_images(block.metadata, numbers)
                    shelf.put(block, bins := image // per_bin * n_kinds + kind)
                    names[name] |= dict.fromkeys(block.names)
                    sizes.update(pd.Series(bins).value_counts().to_dict())
            if images is not None and len(numbers) > len(images):
                raise UserError(
                    f"{self.path} has objects of {len(numbers) - len(images)} images that its Image table "
                    "lacks. Export or copy it again."
                )
            empty = np.ones(len(numbers), bool)
            for first in sorted(number for number in sizes if number % n_kinds == 0):
                parts = {
                    name: stack_blocks(shelf.blocks(first + kind), list(names[name]), sizes[first + kind])
                    for kind, name in enumerate(self.objects)
                    if first + kind in sizes
                }
                cells = _join(parts, self.path)
                image = cells.metadata.pop("#image").to_numpy()
                empty[image] = False
                if images is not None:
                    own = cells.metadata.drop(columns=images.columns, errors="ignore")
                    cells = replace(cells, metadata=images.iloc[image].reset_index(drop=True).join(own))
                yield cells
        if images is not None and empty.any():
            metadata = images[empty].reset_index(drop=True).assign(**{NO_CELLS: "1"})
            yield Block(metadata, (), np.empty((0, len(metadata)), np.float32))


def find_exports(sources: list[Source]) -> tuple[list[Export], list[Source]]:
    """The exports among these tables, and the tables that belong to none."""
    homes: dict[Path, dict[str, Source]] = {}
    for source in sources:
        if "ImageNumber" in source.names:
            in_sql = isinstance(source, SqlTable)
            title = source.table if isinstance(source, SqlTable) else tables.stem(source.path)
            homes.setdefault(source.path if in_sql else source.path.parent, {})[title] = source
    exports, used = [], set()
    for home, found in homes.items():
        objects = {title: source for title, source in found.items() if _is_compartment(title, source)}
        images = {
            match[1]: found[title] for title in found.keys() - objects if (match := _IMAGES.fullmatch(title))
        }
        if objects and not images and home.is_dir():  # the user named Cells.csv alone
            beside = [file for file in home.glob("*[Ii]mage.*") if tables.kind(file) in tables.TEXT]
            images = {
                match[1]: Text(file) for file in beside if (match := _IMAGES.fullmatch(tables.stem(file)))
            }
        prefixes: dict[str, Source | None] = dict(sorted(images.items()))
        if not images and (prefix := _shared_prefix(objects)) is not None:
            prefixes[prefix] = None
        for prefix, image in prefixes.items():
            longer = tuple(other for other in prefixes if len(other) > len(prefix))
            mine = {
                title: source
                for title, source in objects.items()
                if title.startswith(prefix) and not title.startswith(longer)
            }
            kinds = {
                title.removeprefix(prefix).removeprefix("Per_"): source for title, source in mine.items()
            }
            if kinds:
                exports.append(Export(home, image, dict(sorted(kinds.items(), key=_rank))))
                used |= {image, *kinds.values()}
    databases = {export.path for export in exports}
    return exports, [source for source in sources if source not in used and source.path not in databases]


def _is_compartment(title: str, source: Source) -> bool:
    """A table of objects, and not one that has been joined already."""
    kinds = {name.partition("_")[0] for name in source.names} & {"Cells", "Nuclei", "Cytoplasm"}
    joined = not isinstance(source, SqlTable) and not all(map(title.endswith, kinds))
    return not joined and any(_OBJECT.fullmatch(name) for name in source.names if name.endswith("Number"))


def _shared_prefix(objects: dict[str, Source]) -> str | None:
    """Without a table of images, files belong together if one names another as its parent."""
    for source in objects.values():
        for parent in (name.partition("Parent_")[2] for name in source.names if "Parent_" in name):
            for title, other in objects.items():
                if other is not source and title.endswith(parent):
                    return title.removesuffix(parent)
    return None


def _rank(kind: tuple[str, Source]) -> tuple[int, int, str]:
    """Cells, else nuclei, else the kind with most measurements. Filtered objects go before their source."""
    name, source = kind
    order = [r"(?:filtered)?_?cells?(?:_?bod\w+)?", r"\w*cells?", r"\w*nucle(?:i|us)\w*", r"\w*cyto\w*", ".*"]
    rank = next(number for number, like in enumerate(order) if re.fullmatch(like, name, re.IGNORECASE))
    return (rank if len(source.names) > 12 else rank + len(order)), -len(source.names), name


def _keys(table: pd.DataFrame, rows: np.ndarray) -> Iterator[tuple[object, ...]]:
    return zip(*(values_at(table[name], rows) for name in IMAGE_KEY if name in table), strict=True)


def _number_images(objects: pd.DataFrame, numbers: dict[tuple[object, ...], int]) -> np.ndarray:
    codes = group_codes(objects, [name for name in IMAGE_KEY if name in objects])
    return numbered(_keys(objects, first_rows(codes)), numbers)[codes]


def _read_images(source: Source, sorter: Sorter) -> pd.DataFrame:
    """Their metadata and quality flags, and the first channel's file."""
    file = next((name for name in source.names if "FileName_" in name and "Illum" not in name), None)
    roles = {
        name: Role.METADATA if name in (*IMAGE_KEY, file) else Role.IGNORED if "FileName_" in name else role
        for name, role in sorter.roles(source.names).items()
    }
    roles = {name: role if role is Role.METADATA else Role.IGNORED for name, role in roles.items()}
    blocks = [
        sorter.block(piece, roles, str(source.path)).metadata for piece in filter(len, source.pieces(roles))
    ]
    return (
        stack_tables(blocks).dropna(subset="ImageNumber") if blocks else pd.DataFrame(columns=["ImageNumber"])
    )


def _read_objects(kind: str, source: Source, sorter: Sorter) -> Iterator[Block]:
    number = find(source.names, ["ObjectNumber", f"{kind}_Number_Object_Number", "Number_Object_Number"])
    names = []
    for name in source.names:
        as_it_is = name in IMAGE_KEY or PREFIX.match(name) or name.startswith(f"{kind}_") or kind == "Object"
        names.append("ObjectNumber" if name == number else name if as_it_is else f"{kind}_{name}")
    roles = dict(sorter.roles(names))
    for name in names:
        if name in IMAGE_KEY:
            roles[name] = Role.METADATA
        elif name.startswith(f"{kind}_Parent_"):
            roles[name] = Role.PLACE
        elif re.search("_(?:FileName|PathName)_", name):
            roles[name] = Role.IGNORED
    for piece in filter(len, source.pieces(roles)):
        block = sorter.block(piece, roles, str(source.path), source.decimal)
        yield block.take(np.flatnonzero(block.metadata["ImageNumber"].notna()))


def _join(parts: dict[str, Block], where: Path) -> Block:
    """Each cell with its parents' features and the mean of its children's, through `Parent_*`."""
    cells_name, cells = next(iter(parts.items()))
    everyone = np.arange(len(cells))
    links = {cells_name: (everyone, everyone)}  # pairs of a cell and a row of that kind
    waiting = [name for name in parts if name != cells_name]
    while waiting:
        pairs = ((name, other) for name in waiting for other in links)
        related = [
            (one, other)
            for one, other in pairs
            if f"{one}_Parent_{other}" in parts[one].metadata
            or f"{other}_Parent_{one}" in parts[other].metadata
        ]
        name, other = related[0] if related else (waiting[0], cells_name)
        waiting.remove(name)
        cell, row = links[other]
        if (parents := _parents(parts, other, name)) is not None:
            row = parents[row]
        elif (parents := _parents(parts, name, other)) is not None:
            owner = np.full(len(parts[other]) + 1, -1)  # the last is for children with no parent
            owner[row] = cell
            row = np.flatnonzero(owner[parents] >= 0)
            cell = owner[parents[row]]
        else:
            row = _rows_of(parts[name], cells, "ObjectNumber")
            if len(parts[name]) != len(cells) or (row < 0).any():
                log.warning(
                    f"{name} in {where} has no Parent_ column that leads to {listing(links)}: left out."
                )
                continue
        links[name] = cell[row >= 0], row[row >= 0]
    joined = {name: parts[name] for name in parts if name in links}
    values = np.concatenate(
        [_per_cell(part.values, *links[name], len(cells)) for name, part in joined.items()]
    )
    metadata = cells.metadata[[name for name in cells.metadata if "_Parent_" not in name]]
    return Block(metadata, tuple(name for part in joined.values() for name in part.names), values)


def _parents(parts: dict[str, Block], child: str, parent: str) -> np.ndarray | None:
    column = f"{child}_Parent_{parent}"
    return _rows_of(parts[parent], parts[child], column) if column in parts[child].metadata else None


def _rows_of(parents: Block, children: Block, column: str) -> np.ndarray:
    """For each child, the row that has its number within the same image; -1 if none has."""

    def keys(block: Block, name: str) -> pd.Index:
        return pd.Index(
            block.metadata["#image"].to_numpy() * 2.0**24 + np.asarray(block.metadata[name], float)
        )

    if (own := keys(parents, "ObjectNumber")).has_duplicates:
        raise UserError("A CellProfiler table has one object twice. Keep each run's files in its own folder.")
    return own.get_indexer(keys(children, column))


def _per_cell(values: np.ndarray, cell: np.ndarray, row: np.ndarray, n_cells: int) -> np.ndarray:
    if len(values) and len(np.unique(cell)) < len(cell):
        means = pd.DataFrame(values[:, row].T).groupby(cell).mean()
        return means.reindex(range(n_cells)).to_numpy(np.float32).T
    rows = np.full(n_cells, -1)
    rows[cell] = row
    result = values.take(rows, axis=1)
    result[:, rows < 0] = np.nan
    return result
