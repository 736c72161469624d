"""Medians taken while a table is read, which is possible where each well's or image's rows lie together.

Nearly all exports are in that order, and then no plate's cells are ever held. What belongs together is only
certain once plate maps and exclusions have been applied, so the reader checks afterwards, and otherwise
reads again.
"""

from collections.abc import Iterator

import numpy as np

from moa_lightning.screen.aggregate import constant_within, group_medians
from moa_lightning.screen.profiles.blocks import Block
from moa_lightning.screen.profiles.shelf import stack_blocks
from moa_lightning.screen.profiles.survey import PLACE, Survey
from moa_lightning.screen.screen import first_rows, group_codes


class Scattered(Exception):
    """A group's rows do not lie together."""


def reduced(blocks: Iterator[Block], survey: Survey) -> Iterator[Block]:
    """One row for each place, with the medians of the whole run of rows that it belongs to."""
    unfinished: list[Block] = []
    current = 0
    for block in blocks:
        if not block.names:
            continue  # images without cells
        runs = survey.runs_of(block)
        if (np.diff(runs, prepend=current) < 0).any():
            raise Scattered
        begun, last = np.searchsorted(runs, [current + 1, runs[-1]])
        if begun:
            unfinished.append(block.take(np.arange(begun)))
        if runs[-1] > current:
            if unfinished:
                yield _medians(_together(unfinished), survey)
            if begun < last:
                yield _medians(block.take(np.arange(begun, last)), survey)
            unfinished, current = [block.take(np.arange(last, len(block)))], runs[-1]
    if unfinished:
        yield _medians(_together(unfinished), survey)


def are_groups(runs: np.ndarray, groups: np.ndarray, kept: np.ndarray) -> bool:
    """Whether each run is one whole group, or wholly left out. All three have a value for each place."""
    pairs = np.unique(np.column_stack([runs, groups])[kept], axis=0)
    one_to_one = len(pairs) == len(np.unique(pairs[:, 0])) == len(np.unique(pairs[:, 1]))
    return one_to_one and not np.isin(runs[~kept], pairs[:, 0]).any()


def _together(blocks: list[Block]) -> Block:
    names = list(dict.fromkeys(name for header in dict.fromkeys(b.names for b in blocks) for name in header))
    return stack_blocks(iter(blocks), names, sum(map(len, blocks)))


def _medians(block: Block, survey: Survey) -> Block:
    runs = survey.runs_of(block)
    if runs[-1] - runs[0] == len(runs) - 1:
        return block
    places = group_codes(block.metadata, [PLACE])
    first = first_rows(places)
    shared = [name for name, column in block.metadata.items() if constant_within(column, places, first).all()]
    medians = group_medians(block.values, runs - runs[0])[runs[first] - runs[0]]
    return Block(block.metadata[shared].iloc[first].reset_index(drop=True), block.names, medians.T)
