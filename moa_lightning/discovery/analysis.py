"""The four stages, one after the other."""

import logging
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import pandas as pd

from moa_lightning.discovery.annotate import Annotation, HitClusters, annotate, cluster_hits
from moa_lightning.discovery.cells import Cells, joined, spool, well_medians
from moa_lightning.discovery.classifier import classifier_of
from moa_lightning.discovery.classify import Classification, classify
from moa_lightning.discovery.explore import Exploration, explore
from moa_lightning.discovery.findings import Findings, evaluate
from moa_lightning.discovery.labelling import Labelling, active_wells, label_wells
from moa_lightning.discovery.lists import classes_of_wells, clusters_of_hits
from moa_lightning.discovery.rank import Ranking, rank, score_wells
from moa_lightning.discovery.relative import RelativeCells, relative_cells
from moa_lightning.discovery.settings import Settings
from moa_lightning.errors import listing
from moa_lightning.files import cache_folder
from moa_lightning.screen.screen import Screen

log = logging.getLogger(__name__)

Plates = Screen | Iterable[Screen]


@dataclass(frozen=True)
class Analysis:
    """What a stage that was not reached would hold is None, and `stopped` says why."""

    settings: Settings
    exploration: Exploration
    clusters: HitClusters
    annotation: Annotation | None = None
    classes_from: str | None = None  # `file`, `labels` or `enrichment`
    labelling: Labelling | None = None
    classification: Classification | None = None
    ranking: Ranking | None = None
    findings: Findings | None = None
    stopped: str | None = None


def analyse_screen(
    data: Plates,
    *,
    cells: Plates | None = None,
    gene_sets: Mapping[str, Collection[str]] | None = None,
    aliases: Iterable[Collection[str]] = (),
    clusters: pd.DataFrame | None = None,
    classes: pd.DataFrame | None = None,
    settings: Settings | None = None,
    model: str | Mapping[str, Any] = "mlp",
    scratch: Path | None = None,
) -> Analysis:
    """`data` and `cells` are from `open_screen`, or from `iter_plates`, with which memory follows one plate.

    `clusters` and `classes` are from `read_clusters` and `read_classes`. The cells wait for stages C and D in
    a nameless file under `scratch`.
    """
    settings, scratch = settings or Settings(), scratch or cache_folder()
    classifier = classifier_of(model)  # a mistake in it shows before the data is read
    scratch.mkdir(parents=True, exist_ok=True)
    with TemporaryFile(dir=scratch) as file:
        spooled = spool(_plates(data), file) if cells is None and settings.stop_after > "B" else None
        wells = spooled.wells if spooled else joined([well_medians(plate) for plate in _plates(data)])
        log.info(f"Stage A: exploring {len(wells):,} wells.")
        given = None if classes is None else classes_of_wells(classes, wells)
        exploration = explore(wells, settings)
        kept = None if clusters is None else clusters_of_hits(clusters, wells)
        done = Analysis(settings, exploration, cluster_hits(exploration, settings, kept))
        if gene_sets is not None and settings.stop_after > "A":
            log.info("Stage B: annotating the clusters.")
            done = replace(
                done, annotation=annotate(exploration, done.clusters, gene_sets, aliases, settings)
            )
        if settings.stop_after <= "B":
            return replace(done, stopped=f"It was asked to: stop_after={settings.stop_after}.")
        spooled = spooled or spool(_plates(data if cells is None else cells), file)
        return _supervised(done, spooled, classes, given, classifier)


def _supervised(
    done: Analysis,
    spooled: Cells,
    classes: pd.DataFrame | None,
    given: pd.Series | None,
    classifier: Mapping[str, Any],
) -> Analysis:
    settings, exploration = done.settings, done.exploration
    source = "file" if given is not None else _source_of_classes(done, spooled)
    if source is None and done.annotation is None:
        return replace(done, stopped="There are no classes. Give gene_sets=, classes= or data.label=.")
    if source is None:
        return replace(done, stopped="No cluster is enriched for a gene set. Give classes= to go on.")
    cells = relative_cells(spooled, exploration, settings)
    if source == "enrichment" and done.annotation:
        classes = done.annotation.classes.reset_index()
        given = classes_of_wells(classes, exploration.screen)
    elif source == "labels":
        given = _well_labels(exploration, cells)
    if given is not None and not (classes is not None and "well" in classes):
        given = given.where(active_wells(exploration))
    labelling = label_wells(cells, exploration, given)
    if len(labelling.classes) < 2:
        return replace(done, classes_from=source, stopped="No class has enough living wells to learn from.")

    log.info(
        f"Stage C: learning {len(labelling.classes)} classes from {labelling.counts.any(1).sum():,} wells."
    )
    classification = classify(cells, labelling, settings, classifier)
    done = replace(done, classes_from=source, labelling=labelling, classification=classification)
    if settings.stop_after == "C":
        return replace(done, stopped="It was asked to: stop_after=C.")
    log.info(f"Stage D: scoring {spooled.counts.sum():,} {cells.level}s.")
    ranking = rank(exploration, classification, score_wells(cells, classification), settings)
    sets = done.annotation.sets if done.annotation else None
    return replace(done, ranking=ranking, findings=evaluate(exploration, labelling, ranking, sets, classes))


def _source_of_classes(done: Analysis, spooled: Cells) -> str | None:
    wells = done.exploration.screen
    in_wells = wells.metadata.loc[~wells.is_control, wells.design.label].notna().any()
    if done.settings.use_labels and (in_wells or _labels_cells(spooled)):
        log.info(f"The classes are those of the column {wells.design.label}; use_labels=false ignores it.")
        return "labels"
    return "enrichment" if done.annotation and len(done.annotation.classes) else None


def _labels_cells(spooled: Cells) -> bool:
    """Whether a sample's cells have labels, or a control well's have several."""
    well = spooled.labelled["well"].to_numpy()
    return bool((~spooled.wells.is_control[well] | (spooled.labelled["cells"] < spooled.counts[well])).any())


def _well_labels(exploration: Exploration, cells: RelativeCells) -> pd.Series | None:
    """None if cells are labelled one by one."""
    labelled, wells = cells.cells.labelled, exploration.screen
    if (labelled["cells"] < cells.cells.counts[labelled["well"]]).any():
        return None
    names = pd.Series(np.array(cells.cells.labels, object)[labelled["label"]], labelled["well"], "string")
    of_cells = names.reindex(cells.position).reset_index(drop=True)
    labels = wells.metadata[wells.design.label].astype("string").fillna(of_cells)
    if (several := labels.str.contains("|", regex=False).fillna(False)).any():
        log.warning(
            f"Wells with several classes are ranked, not trained on: {listing(labels[several].unique(), 8)}."
        )
    return labels.mask(several)


def _plates(data: Plates) -> Iterable[Screen]:
    return [data] if isinstance(data, Screen) else data
