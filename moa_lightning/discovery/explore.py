"""Stage A: from a table of wells to hits."""

import logging
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from moa_lightning.discovery import hits
from moa_lightning.discovery.factors import distance_space, factor_scores, loadings
from moa_lightning.discovery.layout import is_library, is_treated, reagent_columns, relative_counts
from moa_lightning.discovery.missing import little_mcar
from moa_lightning.discovery.preprocess import Scores, feature_fates, z_scores
from moa_lightning.discovery.quality import plate_quality
from moa_lightning.discovery.reference import Choice, choose_reference
from moa_lightning.discovery.settings import Settings
from moa_lightning.discovery.tallies import per_perturbation, per_plate, per_treatment
from moa_lightning.errors import UserError, listing
from moa_lightning.features.reference import report_borrowing, rows_by_group
from moa_lightning.screen.platemap import match_rows
from moa_lightning.screen.screen import Screen, group_codes

log = logging.getLogger(__name__)

REFERENCES = {
    "controls": "the negative controls",
    "bulk": "the bulk of the samples",
    "pooled": "the negative controls and the bulk of the samples",
}


@dataclass(frozen=True)
class Exploration:
    screen: Screen  # the wells
    wells: pd.DataFrame  # a row for each of `screen`, as have `z`, `factors` and `space`
    z: pd.DataFrame
    factors: pd.DataFrame
    space: np.ndarray  # where distances are measured
    reagents: pd.DataFrame
    treatments: pd.DataFrame
    hits: pd.DataFrame  # a row for each perturbation
    plates: pd.DataFrame
    features: pd.DataFrame
    loadings: pd.DataFrame
    references: dict[str, Choice]  # by cell line
    drop_incomplete: bool
    treatment: np.ndarray  # each well's row in `treatments`; -1 for a control or an empty well

    def treatment_means(self, values: np.ndarray | pd.DataFrame) -> pd.DataFrame:
        """From a row for each well to a row for each treatment, over its wells that were tested."""
        rows = (self.treatment >= 0) & self.wells["p"].notna().to_numpy()
        return pd.DataFrame(values)[rows].groupby(self.treatment[rows]).mean()


@dataclass(frozen=True)
class _Line:
    rows: np.ndarray  # of the screen: this line's wells that can be tested
    wells: Screen
    choice: Choice
    scores: Scores


def explore(wells: Screen, settings: Settings | None = None) -> Exploration:
    """Each cell line has its own reference and null distribution; the factors are common to all."""
    settings, design = settings or Settings(), wells.design
    assert wells.features is not None and wells.level == "well"
    if not is_treated(wells).any():
        raise UserError(
            f"No well of {wells.name} has a {design.perturbation} other than the control. "
            "Give data.platemap=, and name its column with data.perturbation=."
        )
    counts, choices = _counts_and_references(wells, settings)
    toxic = counts < settings.toxic_below
    fates = feature_fates(wells.features[~toxic])
    features = wells.features.loc[:, fates == "kept"]
    drop_incomplete = _drops_incomplete(features[~toxic], settings.missing)
    present = np.isfinite(features.to_numpy())
    usable = ~toxic & (present.all(1) if drop_incomplete else present.any(1))
    if not (usable & is_treated(wells)).any():
        raise UserError(
            f"Every sample well of {wells.name} is toxic or has no measurements. "
            "Check the column of cell counts, or give a lower toxic_below=."
        )
    kept = replace(wells, features=features)
    lines = [_normalised(kept, usable, name, choice, settings) for name, choice in choices.items()]

    z = np.full(features.shape, np.nan, np.float32)
    for line in lines:
        z[line.rows] = np.nan_to_num(line.scores.z)
    factors = factor_scores(z, usable, settings.reduction, settings.components, settings.seed)
    names = [f"factor_{number + 1}" for number in range(factors.shape[1])]

    space = np.zeros((len(z), len(names) + z.shape[1]), np.float32)
    by_well, by_reagent, by_treatment, quality = [], [], [], []
    for line in lines:
        inactive = line.scores.inactive
        space[line.rows] = own_space = distance_space(z[line.rows], factors[line.rows], inactive)
        tested = hits.judge_wells(line.wells, own_space, counts[line.rows], line.choice, inactive)
        by_well.append(tested.table[["distance", "effect", "p", "positive"]].set_axis(line.rows))
        quality.append(plate_quality(line.wells, own_space, inactive, line.scores.position))
        if is_treated(line.wells).any():
            reagents = hits.judge_reagents(line.wells, tested, line.choice, inactive)
            by_reagent.append(reagents.table)
            by_treatment.append(hits.judge_treatments(line.wells, reagents, own_space[inactive], line.choice))

    def called(tables: list[pd.DataFrame]) -> pd.DataFrame:
        return hits.call_hits(pd.concat(tables, ignore_index=True), settings.fdr, settings.min_effect)

    reagent_table = called(by_reagent)
    verdicts = called([pd.concat(by_well).reindex(range(len(wells)))]).drop(columns="positive")
    hit = verdicts["hit"] & is_treated(wells) & ~_unconfirmed(wells, reagent_table)
    verdicts = verdicts.assign(hit=hit, toxic=toxic, relative_count=counts)
    table = pd.concat([wells.metadata.drop(columns=verdicts.columns, errors="ignore"), verdicts], axis=1)
    treatments = per_treatment(table[is_treated(wells)], reagent_table, called(by_treatment), design)
    perturbations = per_perturbation(treatments, design, settings.fdr)
    treatments["hit"] &= treatments[design.perturbation].isin(perturbations.query("hit")[design.perturbation])
    powers = pd.Series(np.mean([line.scores.powers for line in lines], axis=0), features.columns)
    missing = (~np.isfinite(wells.features[~toxic])).mean()
    treatment = np.full(len(wells), -1)
    treatment[is_treated(wells)] = group_codes(table[is_treated(wells)], design.treatment)
    return Exploration(
        screen=wells,
        wells=table,
        z=pd.DataFrame(z, columns=features.columns),
        factors=pd.DataFrame(factors, columns=names),
        space=space,
        reagents=reagent_table.rename(columns={"members": "replicates", "agreeing": "replicates_agreeing"}),
        treatments=treatments,
        hits=perturbations,
        plates=per_plate(table, wells.is_control, pd.concat(quality)),
        features=pd.DataFrame({"fate": fates, "missing": missing, "power": powers}, fates.index).reset_index(
            names="feature"
        ),
        loadings=pd.DataFrame(loadings(z[usable], factors[usable]), features.columns, names).reset_index(
            names="feature"
        ),
        references=choices,
        drop_incomplete=drop_incomplete,
        treatment=treatment,
    )


def _unconfirmed(wells: Screen, reagents: pd.DataFrame) -> np.ndarray:
    """The wells whose replicates make no hit together. A bubble or a hair is far out too, but only once."""
    failed = reagents[(reagents["members"] > 1) & ~reagents["hit"]]
    return np.isin(*match_rows(wells.metadata, failed, reagent_columns(wells.design)))


def _normalised(wells: Screen, usable: np.ndarray, name: str, choice: Choice, settings: Settings) -> _Line:
    rows = np.flatnonzero(usable & (wells.metadata["cell_line"] == name).to_numpy())
    own = wells.take(rows)
    reference = choice.wells(own)
    if reference.sum() < 4:
        raise UserError(
            f"Cell line {name} has fewer than 4 reference wells that are alive and complete. "
            "Give missing=impute or a lower toxic_below=, or leave it out with data.exclude=."
        )
    if not choice.with_hits:
        report_borrowing(own.metadata, reference)
    scores = z_scores(own, reference, with_hits=choice.with_hits, correct_position=settings.correct_position)
    return _Line(rows, own, choice, scores)


def _counts_and_references(wells: Screen, settings: Settings) -> tuple[np.ndarray, dict[str, Choice]]:
    """Toxic wells take no part in choosing the reference, which then says what the usual count is."""
    assert wells.features is not None
    counts, choices = np.full(len(wells), np.nan), {}
    for rows in rows_by_group(group_codes(wells.metadata, ["cell_line"])):
        line = wells.take(rows)
        assert line.features is not None
        name, known = line.metadata["cell_line"].iloc[0], line.is_control | is_library(line)
        first = relative_counts(line.metadata, known if known.any() else ~known)
        living = line.take(~(first < settings.toxic_below) & line.features.notna().any(axis=1).to_numpy())
        if not len(living):
            raise UserError(
                f"No well of cell line {name} has any measurements. Leave it out with data.exclude=."
            )
        choices[name] = choice = choose_reference(living, settings.reference)
        counts[rows] = relative_counts(line.metadata, choice.wells(line))
        where = f" in {name}" if len(rows) < len(wells) else ""
        say = log.warning if choice.name == "bulk" and settings.reference == "auto" else log.info
        say(f"The reference{where} is {REFERENCES[choice.name]}. {choice.reason}")
    if np.isnan(counts).all():
        log.warning("The table has no cell counts, so toxic wells cannot be told from other hits.")
    return counts, choices


def _drops_incomplete(features: pd.DataFrame, missing: str) -> bool:
    absent = ~np.isfinite(features)
    if not absent.any(axis=None):
        return missing == "drop"
    drop = missing == "drop"
    if missing == "mcar":
        p = little_mcar(features.to_numpy())
        drop = p < 0.05
        log.info(f"Little's test that values are missing completely at random gives p = {p:.2g}.")
    log.info(
        f"{absent.any(axis=1).sum():,} wells lack a value of {listing(features.columns[absent.any()], 5)}. "
        + ("They are not tested." if drop else "Such a value counts as the reference's median.")
    )
    return drop
