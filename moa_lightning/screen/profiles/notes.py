"""Rows of a feature table that are no measurement: blanks, units, remarks and totals."""

import re

import numpy as np

from moa_lightning.screen.columns import FILE
from moa_lightning.screen.profiles.blocks import Block
from moa_lightning.screen.wells import well_position

TOTALS = re.compile(r"(?:grand )?(?:totals?|sum|mean|average|median|sd|std|stdev)\s*:?", re.IGNORECASE)


def without_notes(block: Block) -> Block:
    if not block.names:
        return block
    text = block.metadata[
        [name for name, kind in block.metadata.dtypes.items() if kind == "category" and name != FILE]
    ]
    numberless = np.isnan(block.values[0]) & np.isnan(block.values[-1])
    numberless[numberless] = np.isnan(block.values[:, numberless]).all(axis=0)
    totals = np.zeros(len(block), bool)
    for _, column in text.iloc[:, :3].items():
        if named := list(filter(TOTALS.fullmatch, column.cat.categories.tolist())):
            totals |= column.isin(named).to_numpy()
    if not len(suspects := np.flatnonzero(numberless | totals)):
        return block
    stated = text.iloc[suspects].astype("string")
    has_well = np.any([well_position(column)[0] >= 0 for _, column in stated.items()], axis=0)
    of_wells = any((well_position(column)[0] >= 0).any() for _, column in text.items())
    has_digit = np.any([column.str.contains(r"\d").fillna(False) for _, column in stated.items()], axis=0)
    lone = stated.notna().sum(axis=1).to_numpy() <= 1
    is_note = ~has_well & np.where(numberless[suspects], lone | ~has_digit, of_wells)
    return block.take(np.setdiff1d(np.arange(len(block)), suspects[is_note]))
