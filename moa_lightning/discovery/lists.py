"""The tables that a user writes or edits to steer the analysis: clusters and classes."""

import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from moa_lightning.discovery.layout import reagent_columns
from moa_lightning.errors import UserError, listing
from moa_lightning.screen.columns import KNOWN, find, has_wells, recognise
from moa_lightning.screen.design import WELL, Design
from moa_lightning.screen.platemap import match_rows, name_rows
from moa_lightning.screen.screen import Screen
from moa_lightning.screen.tables import read_table
from moa_lightning.screen.values import as_text, one_spelling, plain_number, respell

log = logging.getLogger(__name__)

GENE = ["perturbation", "gene", "genes", "gene symbol", "symbol", "gene name", "member"]
CLASS = ["training_class", "class", "classes", "label", "phenotype"]
NO = ["false", "no", "0", "n", "f", "falsch", "faux", "falso", "onwaar"]


def read_classes(
    path: Path | str, design: Design | None = None, columns: Mapping[str, str] | None = None
) -> pd.DataFrame:
    """`class`, perhaps `term`, and what they are for: a well, or a perturbation.

    A well goes by what there is of line and plate; a perturbation by what there is of line, dose and reagent.
    """
    table, design = read_table(path), design or Design()
    classes = pd.DataFrame({"class": one_spelling(column_of(table, [*CLASS, design.label], path))})
    if term := find(table, ["term"]):
        classes["term"] = table[term]
    known = recognise(table, columns or {}, str(path))
    if has_wells(table, columns or {}):
        keys = known.filter(WELL)
    else:
        keys = known.filter(["cell_line", "concentration"])
        if design.reagent and find(table, [design.reagent]):
            keys[design.reagent] = column_of(table, [design.reagent], path)
        keys[design.perturbation] = column_of(table, perturbation_names(design), path)
    classes = pd.concat([keys, classes], axis=1).dropna(subset=["class", keys.columns[-1]])
    if classes.empty:
        raise UserError(f"classes={path} gives nothing a class. Fill in its rows, or leave classes= out.")
    return classes.dropna(axis=1, how="all")


def read_clusters(path: Path | str, design: Design | None = None) -> pd.DataFrame:
    """The perturbation and its `cluster`, from the rows that have one and whose `hit` is not false."""
    table, design = read_table(path), design or Design()
    names = column_of(table, perturbation_names(design), path)
    clusters = respell(column_of(table, ["cluster"], path), plain_number)
    kept = names.notna() & clusters.notna()
    if hit := find(table, ["hit"]):
        kept &= ~respell(table[hit], str.casefold).isin(NO)
    if not kept.any():
        raise UserError(f"clusters={path} puts no {design.perturbation} in a cluster.")
    if len(wrong := clusters[kept][~clusters[kept].str.fullmatch(r"\d{1,9}")]):
        raise UserError(f"clusters={path} has the cluster {wrong.iloc[0]}. Number the clusters: 1, 2, 3.")
    return pd.DataFrame({design.perturbation: names[kept], "cluster": clusters[kept].astype(int)})


def classes_of_wells(classes: pd.DataFrame, wells: Screen) -> pd.Series:
    keys = [key for key in (WELL if "well" in classes else reagent_columns(wells.design)) if key in classes]
    return _looked_up(classes, keys, "class", wells, "classes").astype("string")


def clusters_of_hits(clusters: pd.DataFrame, wells: Screen) -> pd.Series:
    """Indexed by the perturbation as the screen spells it."""
    name = wells.design.perturbation
    found = _looked_up(clusters, [name], "cluster", wells, "clusters")
    found = found.set_axis(wells.metadata[name].astype(object)).dropna().astype(int)
    return found[~found.index.duplicated()]


def perturbation_names(design: Design | None) -> list[str]:
    return [*([design.perturbation] if design else []), *GENE, *KNOWN["compound"]]


def column_of(table: pd.DataFrame, spellings: list[str], path: Path | str) -> pd.Series:
    if (found := find(table, spellings)) is None:
        wanted = " or ".join([name for name in dict.fromkeys(spellings) if name != CLASS[0]][:2])
        raise UserError(f"{path} needs a column headed {wanted}. It has: {listing(table.columns, 10)}.")
    return respell(table[found], as_text)


def _looked_up(table: pd.DataFrame, keys: list[str], column: str, wells: Screen, key: str) -> pd.Series:
    ours, theirs = match_rows(wells.metadata, table, keys)
    values = table[column].groupby(theirs)
    if (twice := values.transform("nunique").to_numpy() > 1).any():
        raise UserError(
            f"{key}= gives more than one {column} to {listing(name_rows(table[twice], keys), 5)}. Keep one."
        )
    absent = ~np.isin(theirs, ours)
    if absent.any():
        names = listing(name_rows(table[absent], keys), 6)
        if absent.all():
            raise UserError(f"Nothing in {key}= is in the screen: {names}. Check data.perturbation=.")
        log.warning(f"{absent.sum():,} rows of {key}= are not in the screen: {names}.")
    return values.first().reindex(ours).reset_index(drop=True)
