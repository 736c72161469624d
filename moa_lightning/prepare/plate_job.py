"""Preparing one plate: fit its light and usual quality on a sample, then cut every field."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

import cv2
import numpy as np
import pandas as pd
from joblib import cpu_count

from moa_lightning.errors import UserError
from moa_lightning.files import write_table
from moa_lightning.prepare.cells import Cells, Examined, Scale, cut_cells, examine
from moa_lightning.prepare.illumination import Correction, Illumination, fit_illumination, measure_lighting
from moa_lightning.prepare.imaged import FIELD, Field
from moa_lightning.prepare.nuclei import find_nuclei
from moa_lightning.prepare.pixels import resample, spread
from moa_lightning.prepare.quality import Quality, Usual, fault, usual_quality
from moa_lightning.prepare.reading import Unreadable
from moa_lightning.progress import progress
from moa_lightning.screen.crops import Geometry
from moa_lightning.screen.plate_writer import PlateWriter

SAMPLE_FIELDS = 48
SAMPLE_BYTES = 2**29  # the sample stays in memory, so that no file is decoded twice
PREVIEWS = 4  # of good fields, and as many of bad ones
PREVIEW_SIDE = 384

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """In order, and only a few ahead of the consumer. Threads do: decoding and OpenCV release the GIL."""
    cores, before = cpu_count(), cv2.getNumThreads()
    cv2.setNumThreads(1)
    pool = ThreadPoolExecutor(cores)
    try:
        running: deque[Future[Result]] = deque()
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > cores + 1:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        cv2.setNumThreads(before)


def nucleus_radius(fields: list[Field], channel: str | None) -> float | None:
    """The median over some of a plate's fields, in their pixels."""

    def radii(field: Field) -> np.ndarray:
        try:
            return find_nuclei(field.read([str(channel)])[0]).radii
        except Unreadable:
            return np.empty(0)

    for most in (8, 64) if channel else ():  # the second time, for a plate that is nearly empty
        found = np.concatenate(list(in_parallel(radii, scattered(fields, most))))
        if len(found) >= 20 or most >= len(fields):
            break
    return float(np.median(found)) if channel and len(found) else None


def scattered(items: list[Item], most: int) -> list[Item]:
    """The same ones every time. Even steps would keep landing on one site or one column."""
    return [items[n] for n in np.sort(np.random.default_rng(0).permutation(len(items))[:most])]


@dataclass(frozen=True)
class Outcome:
    measures: dict[str, Any]  # the field's row in fields.parquet
    cells: Cells | None = None
    examined: Examined | None = None


@dataclass
class PlateJob:
    table: pd.DataFrame  # a row of metadata for each field
    fields: list[Field]
    geometry: Geometry
    scale: Scale
    centres: list[np.ndarray] | None  # the user's, for each field
    correct_illumination: bool
    keep_flagged: bool
    _sample: dict[int, Examined | str] = field(default_factory=dict)
    _corrections: dict[tuple[int, ...], Correction] = field(default_factory=dict)

    def write(self, writer: PlateWriter) -> None:
        usual, illumination = self._fit()
        numbers = range(len(self.fields))
        shown = set(spread([n for n, seen in self._sample.items() if isinstance(seen, Examined)], PREVIEWS))
        outcomes = in_parallel(lambda number: self._cut(number, usual), numbers)
        rows, centres, bad_shown = [], [], 0
        previews: dict[str, Any] = {}
        for number, outcome in enumerate(progress(outcomes, f"Plate {self.table['plate'][0]}", len(numbers))):
            rows.append(outcome.measures)
            centres.append(outcome.cells.centres if outcome.cells else np.empty((0, 2)))
            writer.add_frames(outcome.cells.frames if outcome.cells else [])
            bad = outcome.measures["flag"] is not None and bad_shown < PREVIEWS
            if outcome.examined and (number in shown or bad):
                previews |= _preview(number, outcome.examined, outcome.cells)
                bad_shown += bad

        table = self.table.assign(image=[self._source(field) for field in self.fields])
        cells = table.iloc[np.repeat(numbers, [len(found) for found in centres])]
        y, x = np.concatenate(centres).round(2).astype(np.float32).T
        writer.add_cells(cells.assign(y=y, x=x))
        measures = pd.DataFrame(rows).astype({"flag": "string"})
        writer.fields = table.assign(**measures)
        left_out = writer.fields.loc[measures["left_out"], [*FIELD, "image", "flag"]]
        if measures["blur"].isna().all() and measures["saturation"].isna().all():
            raise UserError(f"No field of plate {table['plate'][0]} can be used: {measures['flag'][0]}.")
        write_table(left_out, writer.folder / "left_out.csv")
        if illumination:
            previews |= {"gain": illumination.gain, "background": illumination.background}
        np.savez_compressed(writer.folder / "preview.npz", **previews)

    def _fit(self) -> tuple[Usual | None, Illumination | None]:
        held = np.prod(self.scale.shape) * self.scale.zoom**2 * len(self.geometry.channels)
        most = int(np.clip(SAMPLE_BYTES / held / np.dtype(self.geometry.dtype).itemsize, 8, SAMPLE_FIELDS))
        present = [number for number, field in enumerate(self.fields) if field.exists()]
        numbers = scattered(present, most)
        examined = progress(in_parallel(self._examine, numbers), "Sampling", len(numbers))
        self._sample = dict(zip(numbers, examined, strict=True))
        sample = [seen for seen in self._sample.values() if isinstance(seen, Examined)]
        if not sample:
            return None, None
        usual = usual_quality([seen.quality for seen in sample])
        good = [seen for seen in sample if not fault(seen.quality, usual, self.geometry.channels)]
        fitted = None
        # Fields of another size saw another part of the light. The most common size comes last.
        for shape, _ in Counter(seen.shape for seen in good if self.correct_illumination).most_common(4)[
            ::-1
        ]:
            alike = [seen for seen in good if seen.shape == shape]
            lighting = in_parallel(
                lambda seen: measure_lighting(seen.pixels, seen.places(seen.nuclei.centres)), alike
            )
            fitted = fit_illumination(list(lighting), self.geometry.dtype != "float32")
            self._corrections[alike[0].pixels.shape] = fitted.at(alike[0].pixels.shape[1:])
        return usual, fitted

    def _examine(self, number: int) -> Examined | str:
        try:
            return examine(self.fields[number], self.geometry, self.scale)
        except Unreadable as error:
            return str(error)

    def _cut(self, number: int, usual: Usual | None) -> Outcome:
        seen = self._sample.pop(number, None) or self._examine(number)
        if isinstance(seen, str):
            return Outcome(_measures(None, seen))
        usual = usual or usual_quality([seen.quality])
        nuclei = seen.nuclei.without_dirt(usual.radius, usual.height)
        centres = nuclei.centres if self.centres is None else self.centres[number]
        if ((centres < -0.5) | (centres >= np.subtract(seen.shape, 0.5) + 1)).any():
            raise UserError(
                f"centres= has points outside {self._source(self.fields[number])}, which is {seen.shape[1]} "
                f"pixels wide and {seen.shape[0]} high. Give x and y in the pixels of the images as they "
                "were exported."
            )
        flag = fault(seen.quality, usual, self.geometry.channels)
        if flag and not self.keep_flagged:
            return Outcome(_measures(seen.quality, flag), examined=seen)
        cells = cut_cells(seen, centres, self.geometry, self._corrections.get(seen.pixels.shape))
        return Outcome(_measures(seen.quality, flag, len(cells.frames)), cells, seen)

    def _source(self, field: Field) -> str | None:
        """The nuclear stain's file, if the field has it."""
        files = [
            *field.files.get(self.geometry.nuclei or "", []),
            *(f for each in field.files.values() for f in each),
        ]
        return files[0][0] if files else None


def _measures(quality: Quality | None, flag: str | None, n_cells: int | None = None) -> dict[str, Any]:
    return {
        "n_cells": n_cells or 0,
        "left_out": n_cells is None,
        "flag": flag,
        "blur": quality.blur if quality else np.nan,
        "saturation": quality.saturation.max() if quality else np.nan,
        "nucleus_radius": quality.radius if quality else np.nan,
    }


def _preview(number: int, field: Examined, cells: Cells | None) -> dict[str, np.ndarray]:
    shrink = min(1.0, PREVIEW_SIDE / max(field.pixels.shape[1:]))
    size = tuple(max(1, round(side * shrink)) for side in field.pixels.shape[1:])
    centres = field.places(cells.centres if cells else field.nuclei.centres) * size - 0.5
    small = np.stack([resample(plane, size) for plane in field.pixels])
    return {f"field_{number}": small, f"centres_{number}": centres.astype(np.float32)}
