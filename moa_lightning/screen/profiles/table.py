"""A user's feature tables, read once and then handed out whole or plate by plate."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from moa_lightning.errors import UserError
from moa_lightning.screen.aggregate import aggregate
from moa_lightning.screen.columns import NO_CELLS, new_names, recognise, rename_columns
from moa_lightning.screen.describe import Describer
from moa_lightning.screen.design import IMAGE, PLATE, WELL
from moa_lightning.screen.frames import as_categories
from moa_lightning.screen.platemap import shown
from moa_lightning.screen.profiles.blocks import Block, Sorter
from moa_lightning.screen.profiles.cellprofiler import Export
from moa_lightning.screen.profiles.choose import choose
from moa_lightning.screen.profiles.notes import without_notes
from moa_lightning.screen.profiles.runs import Scattered, are_groups, reduced
from moa_lightning.screen.profiles.shelf import Shelf, stack_blocks
from moa_lightning.screen.profiles.sources import Source
from moa_lightning.screen.profiles.stream import read_blocks
from moa_lightning.screen.profiles.survey import PLACE, Survey
from moa_lightning.screen.profiles.taken import tell_columns
from moa_lightning.screen.profiles.unnamed import name_places
from moa_lightning.screen.roles import Role, count_column, is_place
from moa_lightning.screen.screen import Level, Screen, first_rows, group_codes


class FeatureTable:
    def __init__(
        self,
        paths: Sequence[str | Path],
        describer: Describer,
        name: str,
        level: Level | None,
        by_plate: bool,
    ) -> None:
        self.name, self._describer, self._by_plate = name, describer, by_plate
        self._wanted: Level = level or "cell"
        self._level = None if level == "cell" else level  # of the medians taken while reading
        self._sorter = Sorter(describer.columns, describer.map_columns)
        self._sources = choose(paths, self._sorter, describer.files)
        describer.check_columns(_headers(self._sources, self._sorter), name)
        self._shelf = Shelf()
        try:
            self._read()
            if self._sorter.settle():
                self._read()
            self._describe()
        except BaseException:
            self.close()
            raise
        n_plates = len(self._places[self._kept].drop_duplicates(PLATE))
        plates = f"{n_plates:,} plate{'s' * (n_plates > 1)}"
        headline = f"{name}: {self._rows[self._kept].sum():,} {self.level}s on {plates}."
        count = None if self.level == "cell" else self._count
        tell_columns(headline, self._sorter, self._renamed, count, self._features)

    def close(self) -> None:
        self._shelf.close()

    def whole(self) -> Screen:
        return self._screen(np.ones(len(self._kept), bool), {0: True})

    def plates(self) -> Iterator[Screen]:
        plates, bins = group_codes(self._places, PLATE), self._survey.plates
        last_plate = pd.Series(plates).groupby(bins).max()
        for plate in np.unique(plates[self._kept]):
            places = plates == plate
            yield self._screen(
                places, {int(number): last_plate[number] == plate for number in np.unique(bins[places])}
            )

    def _read(self) -> None:
        self._shelf.close()
        self._shelf = Shelf(None if self._by_plate else np.inf)
        self._survey = Survey(self._describer.is_key, self._level)
        self._renamed: dict[str, str] = {}
        self._count: str | None = None
        self._features: list[str] = []
        with closing(self._blocks()) as named, suppress(Scattered):
            blocks = map(self._survey.add, named)
            for block in reduced(blocks, self._survey) if self._level else blocks:
                self._shelf.put(block, self._survey.plates[block.metadata[PLACE]] * self._by_plate)
            return
        self._level = None
        self._read()

    def _blocks(self) -> Generator[Block, None, None]:
        """With our names for the metadata."""
        names: dict[str, None] = {}
        counts: dict[tuple[str, ...], str | None] = {}
        for block in filter(len, map(without_notes, read_blocks(self._sources, self._sorter))):
            if (header := (*block.metadata, *block.names)) not in counts:
                counts[header] = count_column(header)
                names |= dict.fromkeys(block.names)
            renamed = new_names(list(block.metadata), self._describer.columns)
            self._renamed |= renamed
            metadata = rename_columns(block.metadata, renamed)
            if (count := counts[header]) is not None:
                self._count = count
                cells = (
                    metadata[renamed[count]] if count in renamed else block.values[block.names.index(count)]
                )
                metadata["n_cells"] = pd.to_numeric(np.asarray(cells), errors="coerce").astype(float)
            yield replace(block, metadata=metadata)
        self._features = [name for name in self._sorter.seen if name in names and self._sorter.numbers[name]]

    def _describe(self) -> None:
        if not self._features:
            raise UserError(f"{self.name} has no row with a number that could be a feature.")
        describer, survey = self._describer, self._survey
        files = [source.path for source in self._sources]
        places = recognise(survey.places(), {name: name for name in describer.columns}, self.name)
        if "well" in places or "well" not in describer.map_columns:  # else the join says what is wrong
            name_places(places, files, describer.mapped_plates, self.name)
        places, self._imaged = describer.describe(places, self.name)
        filled = places[NO_CELLS].isna().to_numpy() if NO_CELLS in places else np.ones(len(places), bool)
        self._kept, self._rows = self._imaged & filled, survey.rows * filled
        if not self._kept.any():
            raise UserError(f"data.exclude leaves no cell of {self.name}.")
        self.level = survey.level(places, self._kept, self._count is not None, files)
        places = places[shown(places)]
        if self._level:
            groups = group_codes(places, IMAGE if self._level == "image" else WELL)
            if not are_groups(survey.runs[filled], groups[filled], self._kept[filled]):
                self._level = None
                self._read()
        if self.level == "cell":
            described = survey.same_within_images()
            self._features = [name for name in self._features if name not in described]
            self._renamed |= {name: name for name in described}
            places = as_categories(places.assign(**described))
        self._places = places

    def _screen(self, places: np.ndarray, bins: dict[int, bool]) -> Screen:
        """`places` is a mask. `bins` are those with their rows, and whether each is then done with."""
        kept = places & self._kept
        blocks = (
            block.take(np.flatnonzero(kept[block.metadata[PLACE]]))
            for number, done_with in bins.items()
            for block in self._shelf.blocks(number, done_with)
        )
        block = stack_blocks(
            filter(len, blocks), self._features, (kept if self._level else self._rows[kept]).sum()
        )
        numbers = block.metadata.pop(PLACE).to_numpy()
        own = {
            name: self._plain(column)
            for name, column in block.metadata.items()
            if name not in self._places
            and (name != "n_cells" if self.level == "cell" else not is_place(name))
        }
        fields = None
        if self.level == "cell":
            own |= {"n_cells": pd.Series(self._rows[numbers])} if self._level else {}
            fields = self._places[places & self._imaged].assign(n_cells=self._rows[places & self._imaged])
            fields["n_cells"] = fields.groupby(IMAGE, observed=True)["n_cells"].transform("sum")
            fields = fields.drop_duplicates(IMAGE, ignore_index=True)
        metadata = self._places.take(numbers).reset_index(drop=True).assign(**own)
        screen = Screen(metadata, self.level, self._describer.design, fields=fields, name=self.name)
        features = pd.DataFrame(block.values.T, columns=list(block.names), copy=False)
        if not self._level:
            return aggregate(replace(screen, features=features), self._wanted)
        first = first_rows(pd.factorize(self._survey.runs[numbers])[0])
        return replace(aggregate(screen, self._wanted), features=features.iloc[first].reset_index(drop=True))

    def _plain(self, column: pd.Series) -> pd.Series:
        if column.dtype == "category":
            return column if self.level == "cell" else column.astype("string")
        return column.astype(int) if (column.to_numpy() % 1 == 0).all() else column


def _headers(sources: Sequence[Source | Export], sorter: Sorter) -> list[str]:
    """Every column's name, likely metadata first."""
    tables = [
        table
        for source in sources
        for table in ([source.images, *source.objects.values()] if isinstance(source, Export) else [source])
        if table is not None
    ]
    text = {name for table in tables for name in table.worded}
    headers = dict.fromkeys((*table.names, *table.constants) for table in tables)
    roles = {name: role for header in headers for name, role in sorter.roles(header).items()}
    return sorted(
        roles, key=lambda name: ("FileName_" in name, roles[name] is not Role.METADATA and name not in text)
    )
