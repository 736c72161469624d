"""Going through a screen plate by plate, each with the controls of its cell line."""

import hashlib
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
import pandas as pd

from moa_lightning.errors import UserError
from moa_lightning.features.reference import report_borrowing
from moa_lightning.files import digest
from moa_lightning.models.interface import Model, Prediction
from moa_lightning.screen.design import WELL
from moa_lightning.screen.frames import stack_tables
from moa_lightning.screen.screen import Screen, first_rows, group_codes

log = logging.getLogger(__name__)

MOST_HELD = 2**26  # feature values kept in memory; a larger table is read a second time


@dataclass
class Plate:
    line: str
    name: str
    content: str  # a digest of all that its results depend on, the model aside
    controls: Screen
    rows: Screen | None  # None if it has to be read again


class Plates:
    """One pass over the data, for each plate's controls and digest. No crop is read, and nothing measured."""

    def __init__(self, read: Callable[[], Iterator[Screen]], model: Model) -> None:
        self._read, self._model = read, model
        self.plates: list[Plate] = []
        self._controls: dict[str, Screen] = {}
        held, places, is_control = 0, [], []
        for rows in self._each():
            held += 0 if rows.features is None else rows.features.size
            line, name = (str(rows.metadata[column].iloc[0]) for column in ("cell_line", "plate"))
            of_controls = rows.is_control
            controls = rows.take(of_controls & model.uses_controls)
            self.plates.append(Plate(line, name, _digest(rows), controls, rows if held < MOST_HELD else None))
            wells = first_rows(group_codes(rows.metadata, WELL))
            places.append(rows.metadata[[*WELL, "batch"]].iloc[wells])
            is_control.append(of_controls[wells])
        if not self.plates:
            raise UserError("data.path holds no cells to predict.")
        if not model.classes and not any(map(np.any, is_control)):
            log.warning("There are no negative controls, so the embeddings keep their plates' differences.")
            for plate in self.plates:
                assert plate.rows is not None  # a store's always are
                plate.rows = replace(plate.rows, design=replace(plate.rows.design, control=()))
        elif model.uses_controls:
            report_borrowing(stack_tables(places), np.concatenate(is_control))
        of_line: dict[str, list[str]] = {}
        for plate in self.plates:
            of_line.setdefault(plate.line, []).append(_digest(replace(plate.controls, fields=None)))
        shared = {line: digest(sorted(digests)) for line, digests in of_line.items()}
        for plate in self.plates:
            plate.content = digest([plate.content, shared[plate.line] if model.uses_controls else None])

    def predict(self, wanted: Sequence[Plate]) -> Iterator[tuple[Plate, Screen, Prediction]]:
        """Each wanted plate with its rows, as the model views them, and their prediction."""
        batch: list[tuple[Plate, Screen]] = []
        for plate, rows in self._rows(wanted):
            if batch and batch[0][0].line != plate.line:
                yield from self._predict(batch)
                batch = []
            batch.append((plate, self._model.view(rows)))
            # Each call goes through all the line's controls. With features they are a large part of its work.
            n_controls = len(self._line_controls(plate.line))
            if batch[0][1].features is None or sum(len(view) for _, view in batch) >= n_controls:
                yield from self._predict(batch)
                batch = []
        if batch:
            yield from self._predict(batch)

    def _each(self) -> Iterator[Screen]:
        for rows in self._read():
            yield rows if rows.features is None else self._model.view(rows)

    def _rows(self, wanted: Sequence[Plate]) -> Iterator[tuple[Plate, Screen]]:
        held = [(plate, plate.rows) for plate in wanted if plate.rows is not None]
        yield from sorted(held, key=lambda pair: pair[0].line)
        if unread := {id(plate) for plate in wanted if plate.rows is None}:
            for plate, rows in zip(self.plates, self._each(), strict=True):
                if id(plate) in unread:
                    yield plate, rows

    def _line_controls(self, line: str) -> Screen:
        if line not in self._controls:
            pieces = [plate.controls for plate in self.plates if plate.line == line]
            views = [self._model.view(piece) for piece in pieces if len(piece)]
            self._controls[line] = _stack(views) if views else pieces[0]
        return self._controls[line]

    def _predict(self, batch: list[tuple[Plate, Screen]]) -> Iterator[tuple[Plate, Screen, Prediction]]:
        controls, views = self._line_controls(batch[0][0].line), [view for _, view in batch]
        others = controls.take(
            ~controls.metadata["plate"].isin([plate.name for plate, _ in batch]).to_numpy()
        )
        ends = np.cumsum([len(view) for view in views])
        found = self._model.predict(_stack([*views, others] if len(others) else views), np.arange(ends[-1]))
        for (plate, view), end in zip(batch, ends, strict=True):
            rows = slice(end - len(view), end)
            yield plate, view, Prediction(found.logits[rows], found.embeddings[rows])


def _stack(screens: list[Screen]) -> Screen:
    first, crops = screens[0], [screen.crops for screen in screens if screen.crops is not None]
    stacked = replace(first, metadata=stack_tables([screen.metadata for screen in screens]), crops=None)
    if first.features is not None:
        stacked = replace(stacked, features=pd.concat([each.features for each in screens], ignore_index=True))
    if crops:  # all are cut from one screen, and so share its list of plates
        plate, row = (np.concatenate([getattr(each, name) for each in crops]) for name in ("plate", "row"))
        stacked = replace(stacked, crops=replace(crops[0], plate=plate, row=row))
    return stacked


def _digest(screen: Screen) -> str:
    parts: list[object] = [asdict(screen.design), screen.level]
    for table in (screen.metadata, screen.fields):
        if table is not None:
            parts += [list(table), int(pd.util.hash_pandas_object(table).to_numpy().sum())]
    if screen.features is not None:
        parts += [list(screen.features), _of_array(screen.features.to_numpy())]
    if (crops := screen.crops) is not None:
        parts += [asdict(crops.geometry), [crops.digests[at] for at in np.unique(crops.plate)]]
        parts.append(_of_array(crops.row))
    return digest(parts)


def _of_array(values: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(values).tobytes()).hexdigest()
