"""Choosing the feature tables among the user's files."""

import logging
from collections.abc import Sequence
from pathlib import Path

from moa_lightning.errors import UserError, listing
from moa_lightning.screen import tables
from moa_lightning.screen.columns import find, has_wells
from moa_lightning.screen.profiles.blocks import Sorter
from moa_lightning.screen.profiles.cellprofiler import Export, find_exports
from moa_lightning.screen.profiles.delimited import Text
from moa_lightning.screen.profiles.sources import Parquet, Sheet, Source, SqlTable, database
from moa_lightning.screen.roles import IMAGE_NUMBER, OBJECT, Role

log = logging.getLogger(__name__)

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
    unused = [one for one in sources if one.path not in taken and "Experiment" not in one.path.name]
    if passed := passed + [source.path for source in unused]:
        log.log(
            logging.WARNING if any((*one.names, *one.constants) in rank for one in unused) else logging.INFO,
            f"Passed over, as they are no tables of {'cells' if best and best[1] else 'features'}: "
            f"{listing(dict.fromkeys(path.name for path in passed), 4)}.",
        )
    kinds = [header for header in rank if rank[header] == best]
    widest = max(kinds, key=lambda header: len(features[header]), default=())
    for header in kinds:
        if features[header].isdisjoint(features[widest]):
            raise UserError(
                f"{headers[header].path} and {headers[widest].path} have no feature in common. Choose one "
                "kind with a glob, as in 'data.path=export/*Nuclei*.txt'. Give plate maps as data.platemap=."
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
