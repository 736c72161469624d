"""Blocks of rows put aside by plate, so that a table of any size and order is read only once."""

import pickle
import tempfile
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain, islice
from typing import IO

import numpy as np
import pandas as pd

from moa_lightning.errors import UserError
from moa_lightning.files import cache_folder
from moa_lightning.screen.frames import stack_tables
from moa_lightning.screen.profiles.blocks import Block
from moa_lightning.screen.screen import rows_by_code

MEMORY_BYTES = 2**26


class Shelf:
    """What does not fit in `memory` goes to a file without a name, which vanishes with the process."""

    def __init__(self, memory: float | None = None) -> None:
        self._room = MEMORY_BYTES if memory is None else memory
        self._bins: dict[Hashable, list[Block | int]] = {}
        self._file: IO[bytes] | None = None

    def put(self, block: Block, bins: np.ndarray) -> None:
        """`bins` has a number for each row."""
        for number, rows in rows_by_code(bins).items():
            part = block.take(rows)
            self._room -= part.values.nbytes + 4 * part.metadata.size
            self._bins.setdefault(int(number), []).append(part if self._room >= 0 else self._spill(part))

    def blocks(self, number: int, last_time: bool = True) -> Iterator[Block]:
        held = self._bins.pop(number, []) if last_time else list(self._bins.get(number, []))
        held.reverse()
        while held:
            if isinstance(item := held.pop(), Block):
                yield item
            elif self._file is not None:
                self._file.seek(item)
                yield pickle.load(self._file)

    def close(self) -> None:
        if self._file is not None:
            self._file.raw.close()  # type: ignore[attr-defined]  # on a full disk, flushing would fail again

    def _spill(self, block: Block) -> int:
        try:
            if self._file is None:
                cache_folder().mkdir(parents=True, exist_ok=True)
                self._file = tempfile.TemporaryFile(dir=cache_folder())  # noqa: SIM115 - see close()
            offset = self._file.seek(0, 2)
            pickle.dump(block, self._file, protocol=5)
            self._file.flush()
        except OSError as error:
            raise UserError(
                f"A large table is sorted by plate in {cache_folder()}, which failed: {error.strerror}. "
                "It needs 4 bytes for each value. Free some space, or set MOA_CACHE to another folder."
            ) from error
        return offset


def stack_blocks(blocks: Iterator[Block], names: Sequence[str], n_rows: int) -> Block:
    """One block with these features, NaN where a block lacks one. Each block is let go as it is copied."""
    first = list(islice(blocks, 1))
    by_row = bool(first) and first[0].values.strides[0] < first[0].values.strides[1]  # copying across is slow
    values = np.empty((len(names), n_rows), np.float32, "F" if by_row else "C")
    wanted, tables, start = tuple(names), [], 0
    for block in chain((first.pop() for _ in range(len(first))), blocks):
        target = values[:, start : start + len(block)]
        if block.names == wanted:
            target[:] = block.values
        else:
            found = pd.Index(block.names, dtype=object).get_indexer(pd.Index(wanted, dtype=object))
            target[found >= 0], target[found < 0] = block.values[found[found >= 0]], np.nan
        tables.append(block.metadata)
        start += len(block)
    return Block(stack_tables(tables) if tables else pd.DataFrame(), wanted, values[:, :start])
