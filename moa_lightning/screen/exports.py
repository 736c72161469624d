"""Choosing the feature tables among the user's files, and reading them as one stream of blocks."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from moa_lightning.errors import UserError, listing
from moa_lightning.progress import progress
from moa_lightning.screen import tables
from moa_lightning.screen.blocks import Block, Piece, Sorter
from moa_lightning.screen.cellprofiler import Export, find_exports
from moa_lightning.screen.columns import find, has_wells
from moa_lightning.screen.delimited import Text
from moa_lightning.screen.roles import IMAGE_NUMBER, OBJECT, Role
from moa_lightning.screen.sources import Parquet, Sheet, Source, SqlTable, database

log = logging.getLogger(__name__)

FILE = "#file"  # a row's position in the list of tables
BLOCK_BYTES = 2**24  # pieces, and small files, are taken together up to this size
COMPILED_FROM = 2**27  # bytes of text


def choose(paths: Sequence[str | Path], sorter: Sorter, other_uses: set[Path]) -> list[Source | Export]:
    """A folder holds more than features: maps, notes, summaries of the same cells."""
    named = {Path(path).expanduser() for path in paths}
    sources, passed = [], []
    for file in tables.all_files("data.path", paths):
        try:
            sources += sources_in(file) if file in named or file.resolve() not in other_uses else []
        except UserError:
            if file in named or (file.stat().st_size > 2 and file.name.lower() != "thumbs.db"):
                raise
            passed.append(file)
    texts = [source for source in sources if isinstance(source, Text)]
    compiled = sum(text.path.stat().st_size for text in texts) >= COMPILED_FROM
    for text in texts:
        text.compiled = compiled
    exports, sources = find_exports(sources)
    headers = {tuple(source.names) + tuple(source.constants): source for source in sources}
    features = {header: _features(source, sorter) for header, source in headers.items()}
    rank = {header: _rank(header, sorter) for header in headers if features[header]}
    best = (True, True) if exports else max(rank.values(), default=None)
    chosen = [source for source in sources if rank.get((*source.names, *source.constants), ()) == best]
    if not chosen and not exports:
        found = f" Its columns: {listing(sources[0].names, 12)}." if sources else ""
        raise UserError(f"data.path={listing(paths, 3)} is no store, and has no table of features.{found}")
    taken = {source.path for source in chosen}
    passed += [
        source.path for source in sources if source.path not in taken and "Experiment" not in source.path.name
    ]
    if passed:
        what = "cells" if best and best[1] else "features"
        names = listing(dict.fromkeys(path.name for path in passed), 4)
        (log.warning if named & {*passed} else log.info)(
            f"Passed over, as they are no tables of {what}: {names}."
        )
    kinds = [header for header in rank if rank[header] == best]
    widest = max(kinds, key=lambda header: len(features[header]), default=())
    for header in kinds:
        if features[header].isdisjoint(features[widest]):
            raise UserError(
                f"{headers[header].path} and {headers[widest].path} have no feature in common. Choose one kind "
                "of table with a glob, as in 'data.path=export/*Nuclei*.txt'; give plate maps as data.platemap=."
            )
    return [*exports, *chosen]


def _features(source: Source, sorter: Sorter) -> set[str]:
    return {name for name, role in sorter.roles(source.names).items() if role is Role.OPEN} - source.worded


def sources_in(path: Path) -> list[Source]:
    kind = tables.kind(path)
    if kind in tables.PARQUET:
        return [Parquet(path)]
    if kind in tables.WORKBOOK:
        return [Sheet(path, rows) for rows in tables.sheets(path).values()]
    if kind in tables.SQLITE:
        with database(path) as connection:
            names = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        return [SqlTable(path, name) for (name,) in names if not name.startswith("sqlite_")]
    return [Text(path)]


def _rank(header: tuple[str, ...], sorter: Sorter) -> tuple[bool, bool]:
    return has_wells(header, sorter.columns) or bool(find(header, IMAGE_NUMBER)), bool(find(header, OBJECT))


def read_blocks(sources: Sequence[Source | Export], sorter: Sorter) -> Iterator[Block]:
    held: list[tuple[Source, Piece]] = []
    size = 0
    for number, source in enumerate(progress(sources, "Reading tables")):
        if isinstance(source, Export):
            for block in source.blocks(sorter):
                block.metadata[FILE] = str(number)
                yield block
            continue
        for piece in filter(len, source.pieces(sorter.roles(source.names))):
            columns = dict(zip(piece.table.column_names, piece.table.columns, strict=True))
            for name, value in (source.constants | {FILE: str(number)}).items():
                columns[name] = pa.DictionaryArray.from_arrays(
                    np.zeros(len(piece), np.int32), pa.array([value])
                )
            piece = replace(piece, table=pa.table(columns))
            if held and _form(*held[0]) != _form(source, piece):
                yield _together(held, sorter)
            size = piece.nbytes + size * bool(held)
            held.append((source, piece))
            if size >= BLOCK_BYTES:
                yield _together(held, sorter)
    if held:
        yield _together(held, sorter)


def _form(source: Source, piece: Piece) -> tuple[object, ...]:
    return source.names, source.decimal, piece.names, piece.table.schema


def _together(held: list[tuple[Source, Piece]], sorter: Sorter) -> Block:
    """One block of the pieces, which are taken off the list."""
    source, whole = held[0]
    if len(held) > 1:
        matrices = [piece.values.T for _, piece in held if piece.values is not None]
        table = pa.concat_tables([piece.table for _, piece in held])
        whole = Piece(table, whole.names, np.concatenate(matrices).T if matrices else None)
    held.clear()
    return sorter.block(whole, sorter.roles(source.names), str(source.path), source.decimal)
