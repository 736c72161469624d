"""A user's feature tables, read once and then handed out whole or plate by plate."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from moa_lightning.errors import UserError, listing
from moa_lightning.screen.blocks import Block, Sorter
from moa_lightning.screen.cellprofiler import NO_CELLS, Export
from moa_lightning.screen.columns import find, new_names, recognise
from moa_lightning.screen.describe import Describer
from moa_lightning.screen.design import IMAGE, PLATE
from moa_lightning.screen.exports import choose, read_blocks
from moa_lightning.screen.roles import IMAGE_NUMBER, Role, count_column
from moa_lightning.screen.screen import Screen, group_codes
from moa_lightning.screen.shelf import Shelf, stack_blocks
from moa_lightning.screen.sources import Source
from moa_lightning.screen.survey import PLACE, Survey, name_places

log = logging.getLogger(__name__)


class FeatureTable:
    def __init__(self, paths: Sequence[str | Path], describer: Describer, name: str, by_plate: bool) -> None:
        self.name, self._describer, self._by_plate = name, describer, by_plate
        sorter = Sorter(describer.columns, describer.map_columns)
        sources = choose(paths, sorter, describer.files)
        describer.check_columns(_headers(sources, sorter), name)
        self._shelf = Shelf()
        try:
            self._read(sources, sorter)
            if sorter.settle():
                self._read(sources, sorter)
            self._describe([source.path for source in sources])
        except BaseException:
            self.close()
            raise
        self._tell(sorter, len(sources))

    def close(self) -> None:
        self._shelf.close()

    def whole(self) -> Screen:
        return self._screen(self._kept, np.array([0]), last_use=np.array([True]))

    def plates(self) -> Iterator[Screen]:
        plates, bins = group_codes(self._places, PLATE), self._survey.bins
        last_plate = pd.Series(plates).groupby(bins).max()
        for plate in np.unique(plates[self._kept]):
            places = self._kept & (plates == plate)
            mine = np.unique(bins[places])
            yield self._screen(places, mine, last_plate[mine].to_numpy() == plate, plates == plate)

    def _read(self, sources: Sequence[Source | Export], sorter: Sorter) -> None:
        self._shelf.close()
        self._shelf = Shelf(None if self._by_plate else np.inf)
        self._survey = Survey(self._describer.is_key)
        self._renamed: dict[str, str] = {}
        self._count: str | None = None
        names: dict[str, None] = {}
        counts: dict[tuple[str, ...], str | None] = {}
        for block in read_blocks(sources, sorter):
            if not len(block := _without_blank_rows(block)):
                continue
            if (header := (*block.metadata, *block.names)) not in counts:
                counts[header] = count_column(header)
                names |= dict.fromkeys(block.names)
            renamed = new_names(list(block.metadata), self._describer.columns)
            self._renamed |= renamed
            metadata = block.metadata.rename(columns=renamed)
            if (count := counts[header]) is not None:
                self._count = count
                counted = (
                    metadata[renamed[count]] if count in renamed else block.values[block.names.index(count)]
                )
                metadata["n_cells"] = pd.to_numeric(np.asarray(counted, object), errors="coerce").astype(
                    float
                )
            block, bins = self._survey.add(replace(block, metadata=metadata))
            self._shelf.put(block, bins * self._by_plate)
        self._features = [name for name in names if sorter.numbers[name]]
        self._blank = [name for name in names if not sorter.numbers[name]]

    def _describe(self, files: list[Path]) -> None:
        if not self._features:
            raise UserError(f"{self.name} has no row with a number that could be a feature.")
        describer, survey = self._describer, self._survey
        places = recognise(survey.places(), {name: name for name in describer.columns}, self.name)
        mapped = {
            name.casefold() for one in describer.maps for name in one.table.get("plate", pd.Series()).dropna()
        }
        if "well" in describer.map_columns and "well" not in places:
            places = places.drop(columns="#row", errors="ignore")  # the join says what is wrong
        else:
            name_places(places, files, mapped, self.name)
        places, kept = describer.describe(places, self.name)
        empty = places[NO_CELLS].notna().to_numpy() if NO_CELLS in places else np.zeros(len(places), bool)
        self._kept, self._rows = kept & ~empty, survey.rows[: len(places)] * ~empty
        self.level = survey.level(places, self._kept, self._count is not None, files)
        self._imaged = kept
        places = places[[name for name in places if not name.startswith("#")]]
        if self.level == "cell":
            described = survey.same_within_images()
            self._features = [name for name in self._features if name not in described]
            self._renamed |= {name: name for name in described}
            places = places.assign(**described)
            places = places.astype(
                dict.fromkeys(places.select_dtypes(exclude=["number", "bool"]), "category")
            )
        self._places = places

    def _screen(
        self, places: np.ndarray, bins: np.ndarray, last_use: np.ndarray, imaged: np.ndarray | bool = True
    ) -> Screen:
        blocks = (
            block.take(np.flatnonzero(places[block.metadata[PLACE]]))
            for number, last in zip(bins.tolist(), last_use, strict=True)
            for block in self._shelf.blocks(number, last)
        )
        block = stack_blocks(filter(len, blocks), self._features, self._rows[places].sum())
        metadata = self._places.take(block.metadata.pop(PLACE)).reset_index(drop=True)
        for name, column in block.metadata.items():
            if name not in metadata and (name != "n_cells" or self.level != "cell"):
                whole_numbers = column.dtype == float and (column % 1 == 0).all()
                text = column.dtype == "category" and self.level != "cell"
                metadata[name] = (
                    column.astype(int) if whole_numbers else column.astype("string") if text else column
                )
        fields = None
        if self.level == "cell":
            listed = self._places.assign(n_cells=self._rows)[self._imaged & imaged]
            total = listed.groupby(IMAGE, observed=True)["n_cells"].transform("sum")
            fields = listed.assign(n_cells=total).drop_duplicates(IMAGE, ignore_index=True)
        features = pd.DataFrame(block.values.T, columns=list(block.names), copy=False)
        return Screen(metadata, self.level, self._describer.design, features, fields=fields, name=self.name)

    def _tell(self, sorter: Sorter, n_sources: int) -> None:
        """Say which columns were taken as what."""
        renamed = {theirs: ours for theirs, ours in self._renamed.items() if not theirs.startswith("#")}
        columns = {*self._describer.columns, *IMAGE, "batch", "compound", "concentration", "moa"}
        known = [
            ours if theirs == ours else f"{ours} from {theirs}"
            for theirs, ours in renamed.items()
            if ours in columns
        ]
        known += [f"n_cells from {self._count}"] if self._count and self.level != "cell" else []
        left_out = [
            name for name, role in sorter.seen.items() if role is Role.IGNORED and name not in renamed
        ]
        kinds = {
            "Known columns": known,
            "Other metadata": [theirs for theirs, ours in renamed.items() if ours not in columns],
            "Left out as positions or bookkeeping": left_out,
            "Left out as blank": self._blank,
            "Features": self._features,
        }
        plates = len(self._places[self._kept].drop_duplicates(PLATE))
        tables = f" in {n_sources:,} tables" if n_sources > 1 else ""
        lines = [f"{self.name}: {self._rows[self._kept].sum():,} {self.level}s of {plates:,} plates{tables}."]
        lines += [
            f"  {kind} ({len(names):,}): {listing(names, 4 if kind[0] in 'LF' else 12)}"
            for kind, names in kinds.items()
            if names
        ]
        log.info("\n".join(lines))
        if worded := [name for name in self._features if sorter.words[name]]:
            log.warning(f"Text among the numbers of {listing(worded, 6)} was read as missing.")


def _headers(sources: Sequence[Source | Export], sorter: Sorter) -> list[str]:
    """Every column's name, likely metadata first."""
    tables = [
        table
        for source in sources
        for table in ([source.images, *source.objects.values()] if isinstance(source, Export) else [source])
        if table is not None
    ]
    roles = {
        name: role
        for header in {(*t.names, *t.constants) for t in tables}
        for name, role in sorter.roles(header).items()
    }
    return sorted(roles, key=lambda name: roles[name] is not Role.METADATA)


def _without_blank_rows(block: Block) -> Block:
    """Spreadsheets leave rows of bare separators, and people leave notes in the first column."""
    if not len(block.values):
        return block
    suspects = np.flatnonzero(np.isnan(block.values[0]) & np.isnan(block.values[-1]))
    if not len(suspects):
        return block
    stated = block.metadata.iloc[suspects].notna().sum(axis=1).to_numpy()  # one of them is the file
    wells = find(block.metadata, ["well", *IMAGE_NUMBER])
    blank = np.isnan(block.values[:, suspects]).all(axis=0) & (
        stated <= (1 if wells and block.metadata.shape[1] == 2 else 2)
    )
    return block.take(np.setdiff1d(np.arange(len(block)), suspects[blank]))
