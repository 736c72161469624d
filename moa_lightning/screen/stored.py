"""Stores as a screen, with their metadata described afresh."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from moa_lightning.screen.columns import new_names, rename_columns
from moa_lightning.screen.describe import Describer
from moa_lightning.screen.design import PLATE
from moa_lightning.screen.frames import as_categories, stack_tables
from moa_lightning.screen.screen import Screen, first_rows, group_codes
from moa_lightning.screen.store import Store, read_stores


def open_stores(paths: Sequence[Path], describer: Describer, name: str) -> Screen:
    stores = [Store(path) for path in paths]
    cells, crops, fields = read_stores(stores)
    tables = [cells] if fields is None else [cells, fields]
    describer.check_columns([column for table in tables for column in table], name, is_store=True)
    tables = [rename_columns(table, new_names(list(table), describer.columns)) for table in tables]
    cells = tables[0]
    if len(cells) and ("well" not in cells or cells["well"].isna().any()):
        own = "cell " + pd.Series(crops.row + 1).astype("string")  # nothing says which cells belong together
        cells["well"] = cells["well"].astype("string").fillna(own) if "well" in cells else own
    if fields is not None:
        if "flag" in fields:  # moa-prepare's reason to distrust a field
            tables[1]["bad_image"] = fields["flag"].notna()
        tables[0] = cells = _with_fields_columns(cells, tables[1], describer)

    # Millions of cells have few distinct places, and only those are described.
    keys = [[column for column in table if describer.is_key(column)] for table in tables]
    codes = [group_codes(table, columns) for table, columns in zip(tables, keys, strict=True)]
    places = [
        table[columns].iloc[first_rows(numbers)].astype("string")
        for table, columns, numbers in zip(tables, keys, codes, strict=True)
    ]
    described, kept = describer.describe(stack_tables(places), name, is_store=True)
    described = as_categories(described)
    if fields is not None:
        codes[1] = codes[1] + len(places[0])
    tables = [
        described.take(numbers)
        .reset_index(drop=True)
        .join(table.drop(columns=[*columns, *described], errors="ignore"))
        for table, columns, numbers in zip(tables, keys, codes, strict=True)
    ]
    screen = Screen(
        tables[0],
        "cell",
        describer.design,
        crops=crops,
        fields=None if fields is None else tables[1][kept[codes[1]]].reset_index(drop=True),
        name=name,
        simulated=any(store.simulated for store in stores),
    )
    return screen if kept.all() else screen.take(kept[codes[0]])


def _with_fields_columns(cells: pd.DataFrame, fields: pd.DataFrame, describer: Describer) -> pd.DataFrame:
    """What is known of a field, such as that it is out of focus, holds for its cells."""
    image = [column for column in (*PLATE, "well", "site") if column in cells and column in fields]
    extra = [column for column in fields if column not in cells and describer.is_key(column)]
    if not extra or not len(cells):
        return cells
    codes = group_codes(cells, image)
    images = cells[image].iloc[first_rows(codes)].astype("string")
    known = fields[image + extra].astype("string").drop_duplicates(image)
    found = images.merge(known, how="left", on=image)[extra].astype("category")
    return cells.join(found.take(codes).reset_index(drop=True))


def each_plate(screen: Screen) -> Iterator[Screen]:
    plates = screen.metadata.groupby(PLATE, sort=False, observed=True).indices
    for (line, plate), rows in sorted(plates.items(), key=lambda item: item[1][0]):
        fields = screen.fields
        if fields is not None:
            fields = fields[(fields["cell_line"] == line) & (fields["plate"] == plate)].reset_index(drop=True)
        yield replace(screen.take(np.asarray(rows)), fields=fields)
