"""Opening a screen: stores or feature tables, with their plate maps."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from moa_lightning.errors import UserError, listing, not_among
from moa_lightning.screen.aggregate import LEVELS
from moa_lightning.screen.describe import Describer
from moa_lightning.screen.design import Design
from moa_lightning.screen.frames import stack_tables
from moa_lightning.screen.profiles.table import FeatureTable
from moa_lightning.screen.screen import Level, Screen
from moa_lightning.screen.store import is_store
from moa_lightning.screen.stored import each_plate, open_stores
from moa_lightning.screen.tables import matches

log = logging.getLogger(__name__)

Paths = str | Path | Sequence[str | Path]


def open_screen(
    path: Paths,
    design: Design = Design(),  # noqa: B008 - it is frozen
    platemap: Paths | None = (),
    exclude: Paths | None = None,
    columns: Mapping[str, str] | None = None,
    level: Level | None = None,
    strict: bool = True,
) -> Screen:
    """Open stores, or feature tables given as files, folders or globs. The arguments are the `data.*` keys.

    With `level`, a table's rows become medians for each image or well, and memory follows one plate. A store
    always opens as cells: it has no features until they are measured.

    With `strict=False` the design's columns and controls may be absent, as on a new plate to predict.
    """
    source = _open(
        path, design, platemap, exclude, columns, level, strict, by_plate=level in ("image", "well")
    )
    if isinstance(source, Screen):
        return source
    with closing(source):
        screen = source.whole() if level in (None, "cell") else _stack(list(source.plates()))
    assert screen.features is not None
    if missing := int(np.isnan(screen.features.to_numpy()).sum()):
        log.info(f"{missing:,} of {screen.features.size:,} feature values are blank, NaN or infinite.")
    return screen


def iter_plates(
    path: Paths,
    design: Design = Design(),  # noqa: B008
    platemap: Paths | None = (),
    exclude: Paths | None = None,
    columns: Mapping[str, str] | None = None,
    level: Level | None = None,
    strict: bool = True,
) -> Iterator[Screen]:
    """`open_screen`, one plate of one line at a time, whatever the rows' order. All share their features."""
    source = _open(path, design, platemap, exclude, columns, level, strict, by_plate=True)
    if isinstance(source, Screen):
        yield from each_plate(source)
    else:
        with closing(source):
            yield from source.plates()


def _open(
    path: Paths,
    design: Design,
    platemap: Paths | None,
    exclude: Paths | None,
    columns: Mapping[str, str] | None,
    level: Level | None,
    strict: bool,
    by_plate: bool,
) -> Screen | FeatureTable:
    if not (paths := _listed(path)):
        raise UserError("Give data.path=: a store, or a feature table (file, folder or glob).")
    if level is not None and level not in LEVELS:
        raise not_among("level", level, "a level", LEVELS)
    found = list(dict.fromkeys(match for path in paths for match in matches("data.path", path)))
    name = listing([Path(path).name if Path(path).name.strip(".*") else path for path in paths], 3)
    describer = Describer(design, _listed(platemap), _listed(exclude), columns or {}, strict)
    stores = [path for path in found if is_store(path)]
    if not stores:
        return FeatureTable(paths, describer, name, level, by_plate)
    if others := [path for path in found if path not in stores]:
        raise UserError(
            f"data.path has the store {stores[0]}, but {others[0]} is none. Give stores or tables."
        )
    return open_stores(stores, describer, name)


def _listed(paths: Paths | None) -> list[str | Path]:
    return [] if paths is None else [paths] if isinstance(paths, str | Path) else list(paths)


def _stack(plates: list[Screen]) -> Screen:
    metadata = stack_tables([plate.metadata for plate in plates])
    features = pd.concat([plate.features for plate in plates], ignore_index=True)
    fields = [plate.fields for plate in plates if plate.fields is not None]
    return replace(
        plates[0], metadata=metadata, features=features, fields=stack_tables(fields) if fields else None
    )
