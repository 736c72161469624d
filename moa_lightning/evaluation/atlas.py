"""The treatments that a model was trained on: what a new treatment may be like, and how like it must be."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from moa_lightning.errors import UserError
from moa_lightning.evaluation.activity import FEWEST_CONTROLS, activity, q_values
from moa_lightning.evaluation.neighbours import similarities
from moa_lightning.evaluation.profiles import (
    about_controls,
    treatment_codes,
    treatment_table,
    unit,
    well_profiles,
)
from moa_lightning.evaluation.voting import group_means
from moa_lightning.features.reference import rows_by_group
from moa_lightning.files import read_json, write_json, write_table
from moa_lightning.models.interface import Prediction
from moa_lightning.screen.screen import Screen, group_codes, with_line_controls

FORMAT_VERSION = 1
ACTIVE_BELOW = 0.05  # q
BEYOND_CHANCE = 3  # standard deviations
UNKNOWN_SHARE = 0.1  # of the training treatments would be `unknown`, were their own compound not there
FEWEST_TO_CALIBRATE, MOST_QUERIES = 8, 1000
UNCALIBRATED_SIMILARITY = 0.3
# A network has seen its references, which therefore lie closer together than new compounds will.
MOST_SIMILARITY = 0.7


@dataclass(frozen=True)
class Atlas:
    treatments: pd.DataFrame  # cell_line, perturbation, concentration, label, active
    directions: np.ndarray  # treatments × dimensions, of length 1
    origin: np.ndarray  # the mean control or, without controls, the mean treatment
    has_controls: bool
    control_classes: list[str]
    usual_wells: float  # in a treatment
    least_similarity: dict[str, list[float]]  # for `known` and `new` lines: of one well, and of a treatment

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            saved, table = read_json(folder / "atlas.json"), pd.read_parquet(folder / "atlas.parquet")
            if saved.pop("format_version") <= FORMAT_VERSION:
                origin = np.array(saved.pop("origin"), np.float32)
                directions = np.array(table.pop("direction").tolist(), np.float32).reshape(-1, len(origin))
                return cls(table, directions, origin, **saved)
        except (OSError, ValueError, KeyError, TypeError, pa.ArrowException) as error:
            raise UserError(
                f"atlas.json or atlas.parquet in {folder} is missing or damaged. Copy the whole run again, "
                "or let its moa-train command finish."
            ) from error
        raise UserError(f"{folder} is from a newer moa_lightning. Upgrade to load it.")

    def centred(self, wells: Screen, profiles: np.ndarray) -> np.ndarray:
        """New profiles, placed as the atlas's own are."""
        profiles = profiles - self.origin
        return about_controls(wells, profiles) if self.has_controls else profiles

    def along_phenotypes(self, profiles: np.ndarray) -> np.ndarray | None:
        """The share of each profile that lies where active treatments went.

        Most noise lies elsewhere, and a spoiled well, however far out, has no larger share than another.
        """
        active = self.directions[self.treatments["active"].to_numpy(bool)]
        if not len(active):
            return None
        _, singular, axes = np.linalg.svd(active, full_matrices=False)
        variances = singular**2
        return (
            unit(profiles)
            @ axes.T
            * np.sqrt(variances / (variances + 10 * variances.sum() / active.shape[1]))
        )

    def nearest(self, profiles: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Positions in `treatments`, and cosine similarities: profiles × at most `count`, best first."""
        shape = (len(profiles), min(count, len(self.directions)))
        positions, found = np.zeros(shape, int), np.zeros(shape, np.float32)
        for rows, similarity in similarities(unit(profiles), self.directions):
            each = np.arange(len(similarity))
            for rank in range(shape[1]):
                positions[rows, rank] = best = similarity.argmax(axis=1)
                found[rows, rank], similarity[each, best] = similarity[each, best], -np.inf
        return positions, found

    def similarity(self, profiles: np.ndarray) -> np.ndarray:
        """The cosine to the nearest treatment or, if that is nearer, to a class's mean direction."""
        label = group_codes(self.treatments, ["label"])
        known = np.vstack([self.directions, unit(group_means(self.directions, label))])
        return np.concatenate([found.max(axis=1) for _, found in similarities(unit(profiles), known)])

    def needed_similarity(self, lines: pd.Series, n_wells: np.ndarray) -> np.ndarray:
        """Less is asked of few wells, which are noisier, and of a line that training never saw."""
        known, new = (
            np.interp(-1 / np.maximum(n_wells, 1), [-1, -1 / self.usual_wells], self.least_similarity[kind])
            for kind in ("known", "new")
        )
        return np.where(lines.isin(self.treatments["cell_line"]), known, new)


def write_atlas(
    folder: Path, screen: Screen, prediction: Prediction, part: np.ndarray, classes: list[str]
) -> None:
    """From the training side. An inactive treatment is kept if its class has no other."""
    taught = np.isin(part, ["train", "val", "tune"]) & screen.labels.isin(classes).to_numpy()
    used = with_line_controls(screen, taught)
    wells, profiles = well_profiles(screen.take(used), prediction.embeddings[used])
    is_control = wells.is_control
    origin = (profiles[is_control] if is_control.any() else profiles).mean(axis=0)
    profiles, codes = about_controls(wells, profiles - origin), treatment_codes(wells)

    table, directions = treatment_table(wells, codes), unit(group_means(profiles, codes))
    table["perturbation"] = table[wells.design.perturbation]
    table["active"] = q_values(activity(wells, profiles, codes)["p"]) <= ACTIVE_BELOW
    treated = table["label"].notna() & (np.bincount(codes, is_control) == 0)
    if is_control.sum() >= FEWEST_CONTROLS and treated.any():
        labels = table["label"][treated]
        table.loc[treated, "active"] |= _like_their_class(directions[treated], labels, profiles[is_control])
    kept = (treated & (table["active"] | ~table["label"].isin(table["label"][table["active"]]))).to_numpy()
    table, directions = table[kept].reset_index(drop=True), directions[kept]
    of_wells = unit(profiles[kept[codes]]), (np.cumsum(kept) - 1)[codes[kept[codes]]]
    least = {
        kind: [
            _least_similarity(table, directions, queries, owner, kind == "new")
            for queries, owner in (of_wells, (directions, np.arange(len(table))))
        ]
        for kind in ("known", "new")
    }

    columns = ["cell_line", "perturbation", "concentration", "label", "active"]
    write_table(
        table[columns].assign(direction=list(directions.astype(np.float32))), folder / "atlas.parquet"
    )
    about: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "has_controls": bool(is_control.any()),
        "control_classes": sorted(set(screen.labels[screen.is_control].dropna()) - set(table["label"])),
        "usual_wells": float(table["n_wells"].median()) if len(table) else 1.0,
        "least_similarity": least,
        "origin": origin.tolist(),
    }
    write_json(about, folder / "atlas.json")


def _like_their_class(directions: np.ndarray, labels: pd.Series, controls: np.ndarray) -> np.ndarray:
    """A faint treatment shows by pointing where the rest of its class does, as controls do not."""
    label = pd.factorize(labels)[0]
    sums = group_means(directions, label) * np.bincount(label)[:, None]
    chance = np.sqrt(np.mean((unit(controls) @ unit(sums).T) ** 2, axis=0))
    cosines = (directions * unit(sums[label] - directions)).sum(axis=1)
    return (cosines > BEYOND_CHANCE * chance[label]) & (np.bincount(label) > 1)[label]


def _least_similarity(
    table: pd.DataFrame, directions: np.ndarray, queries: np.ndarray, owner: np.ndarray, other_line: bool
) -> float:
    """A low quantile of how near `queries`, each from the treatment `owner`, come to other compounds.

    Where classes have one compound each, as genes do, another dose or line of the same has to do.
    """
    some = np.random.default_rng(0).permutation(len(queries))[:MOST_QUERIES]
    queries, owner = queries[some], owner[some, None]
    label, line = group_codes(table, ["label"]), group_codes(table, ["cell_line"])
    for other in (group_codes(table, ["perturbation"]), np.arange(len(table))):
        allowed = other[owner] != other
        if other_line and line.any():
            allowed &= line[owner] != line
        has_peer = (allowed & (label[owner] == label)).any(axis=1)
        if has_peer.sum() >= FEWEST_TO_CALIBRATE:
            found = _similarity(queries[has_peer], directions, label, allowed[has_peer])
            return min(float(np.quantile(found, UNKNOWN_SHARE)), MOST_SIMILARITY)
    return UNCALIBRATED_SIMILARITY


def _similarity(
    queries: np.ndarray, directions: np.ndarray, label: np.ndarray, allowed: np.ndarray
) -> np.ndarray:
    """`Atlas.similarity`, where each query may use only its `allowed` treatments."""
    best = np.full(len(queries), -1.0)
    for rows in rows_by_group(label):
        own, centres = allowed[:, rows], unit(allowed[:, rows] @ directions[rows])
        nearest = np.where(own, queries @ directions[rows].T, -1).max(axis=1)
        best = np.maximum.reduce([best, nearest, (queries * centres).sum(axis=1)])
    return best
