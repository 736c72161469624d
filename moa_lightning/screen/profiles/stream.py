"""The chosen tables as one stream of blocks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from moa_lightning.progress import progress
from moa_lightning.screen.columns import FILE
from moa_lightning.screen.profiles.blocks import Block, Piece, Sorter
from moa_lightning.screen.profiles.cellprofiler import Export
from moa_lightning.screen.profiles.sources import Source

BLOCK_BYTES = 2**24  # pieces, and small files, are taken together up to this size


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
