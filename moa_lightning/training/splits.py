"""Which images each experiment trains on and tests on."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from moa_lightning.errors import UserError, listing, not_among
from moa_lightning.screen.columns import recognise
from moa_lightning.screen.design import IMAGE, WELL
from moa_lightning.screen.screen import Screen, first_rows, group_codes
from moa_lightning.screen.tables import read_table
from moa_lightning.training.groups import GROUPINGS, choose_balanced, choose_share, deal, images_of

log = logging.getLogger(__name__)

PARTS = ("train", "val", "tune", "test", "reference")
# What `holdout` names in each experiment.
HOLDS_OUT = {
    "within_cellline": ["cell_line"],
    "loco_cellline": ["cell_line"],
    "loco_compound": ["compound"],
    "locaclo": ["cell_line", "compound"],
    "transfer": ["cell_line"],
    "cumulative": ["cell_line"],
    "nsc": [],
    "nscb": [],
    "final": [],
}
UNSEEN = ("loco_cellline", "loco_compound", "locaclo")  # whose holdout is wholly kept from training
WORDS = {"cell_line": "cell line", "compound": "compound"}

Holdout = str | Sequence[str] | None
Held = dict[str, list[str]]  # a fold's held-out values, by column


@dataclass(frozen=True)
class Split:
    group_by: str = "well"
    test_fraction: float = 0.3
    val_fraction: float = 0.1
    tune_fraction: float = 0.1
    folds: int | None = None
    extra_lines: tuple[str, ...] = ()
    repeat: Path | None = None  # an earlier split.csv

    def __post_init__(self) -> None:
        if self.group_by not in GROUPINGS:
            raise not_among("split.group_by", self.group_by, "a way to group", GROUPINGS)
        for name in ("test_fraction", "val_fraction", "tune_fraction"):
            value = getattr(self, name)
            if not isinstance(value, int | float) or not 0 <= value < 1:
                raise UserError(f"split.{name}={value} should be a number from 0 to below 1.")
        if self.folds is not None and (not isinstance(self.folds, int) or self.folds < 2):
            raise UserError(f"split.folds={self.folds} should be a whole number, 2 or more.")


def make_split(
    screen: Screen, experiment: str, holdout: Holdout, split: Split, seed: int, only_tunes: bool = False
) -> pd.DataFrame:
    """The table of split.csv. An image that a fold does not use has no row in it.

    A transfer that `only_tunes` an earlier model needs no other line to train on.
    """
    if experiment not in HOLDS_OUT:
        raise not_among("experiment", experiment, "an experiment", HOLDS_OUT)
    classes = images_of(screen)
    if classes["label"].nunique() < 2:
        by_cell = " If each cell has its own label, add model.level=cell." if screen.level != "cell" else ""
        raise UserError(
            f"Training needs two classes or more, but data.label={screen.design.label} has "
            f"{listing(classes['label'].dropna().unique())} in {screen.name}. Give a data.platemap with that "
            f"column, or another data.label: {listing(screen.metadata.columns)}.{by_cell}"
        )
    images = classes.drop_duplicates(IMAGE, ignore_index=True)
    if split.folds and not (holdout == "all" and experiment in UNSEEN):
        log.warning(f"split.folds= is not used: it goes with holdout=all in {listing(UNSEEN)}.")
    if split.repeat is not None:
        table = _read_split(split.repeat, images, screen.name)
        _check_repeated(table.merge(images, on=IMAGE), experiment, holdout, split.repeat)
    else:
        folds, predicted = [], pd.Series(False, images.index)
        for name, held in _folds(images, experiment, holdout, split, seed, screen.name):
            part = _parts(images, experiment, held, split, seed, screen.name)
            unlabelled = images["label"].isna() & (part == "test")
            part, predicted = part.mask(unlabelled & predicted), predicted | unlabelled  # once is enough
            folds.append(images[IMAGE].assign(fold=name, part=part).dropna(subset="part"))
        table = pd.concat(folds, ignore_index=True)[["fold", *IMAGE, "part"]]
    for name, fold in table.merge(classes, on=IMAGE).dropna(subset="label").groupby("fold", sort=False):
        _check_fold(str(name), fold, experiment, split, "tune" if only_tunes else "train")
    return table


def parts_of(screen: Screen, fold: pd.DataFrame) -> np.ndarray:
    """Each row's part in one fold of a split; empty where it has none. A row with no label never trains."""
    keys = WELL if screen.level == "well" else IMAGE
    fold = fold.drop_duplicates([*keys, "part"])
    if fold.duplicated(keys).any():
        raise UserError("This model works on whole wells, which this split divides. Use split.group_by=well.")
    codes = group_codes(screen.metadata, keys)
    units = screen.metadata[keys].iloc[first_rows(codes)].astype("string")
    part = units.merge(fold.astype("string"), how="left", on=keys)["part"].to_numpy(object, na_value="")[
        codes
    ]
    unlabelled = screen.labels.isna().to_numpy() & np.isin(part, ["train", "val", "tune"])
    return np.where(unlabelled, np.where(screen.is_control, "reference", ""), part)


def _folds(
    images: pd.DataFrame, experiment: str, holdout: Holdout, split: Split, seed: int, where: str
) -> Iterator[tuple[str, Held]]:
    columns = HOLDS_OUT[experiment]
    labelled = images[images["label"].notna()]
    if not columns:
        if holdout not in (None, "all"):
            raise UserError(f"experiment={experiment} holds nothing out. Leave holdout= away.")
        yield "all", {}
        return
    candidates = {"cell_line": labelled, "compound": labelled[~labelled["control"]]}
    choices = {column: sorted(candidates[column][column].dropna().unique()) for column in columns}
    if "compound" in columns and not choices["compound"]:
        raise UserError(
            f"{where} names no compounds to hold out. Give data.perturbation= or a data.platemap."
        )
    if experiment in ("loco_cellline", "locaclo") and len(choices["cell_line"]) == 1:
        raise UserError(
            f"experiment={experiment} needs two cell lines with labels, and {where} has one. "
            "Use experiment=within_cellline or loco_compound."
        )
    if holdout is None and experiment == "within_cellline" and len(choices["cell_line"]) == 1:
        holdout = "all"
    if holdout is None:
        options = "; ".join(f"a {WORDS[column]} ({listing(choices[column])})" for column in columns)
        raise UserError(f"experiment={experiment} needs holdout=: all, or {options}.")

    if holdout == "all":
        most = split.folds if experiment in UNSEEN else None
        hands = deal(candidates[columns[-1]], columns[-1], most, seed)
        held = [{columns[-1]: hand} for hand in hands]
        if experiment == "locaclo":
            lines = choices["cell_line"]
            paired = [{"cell_line": [lines[(seed + i) % len(lines)]]} | fold for i, fold in enumerate(held)]
            held = (
                paired if split.folds else [{"cell_line": [line]} | fold for line in lines for fold in held]
            )
            held = [fold for fold in held if _matching(labelled, fold).all(axis=1).any()]
    else:
        names = [holdout] if isinstance(holdout, str) else list(holdout)
        if len(columns) == 2 and len(names) != 2:
            raise UserError("experiment=locaclo needs 'holdout=[LINE,COMPOUND]', or holdout=all.")
        given = [names] if len(columns) == 1 else [[name] for name in names]
        held = [
            {
                column: [_spelled("holdout", name, column, choices[column], where) for name in some]
                for column, some in zip(columns, given, strict=True)
            }
        ]
    for number, fold in enumerate(held, 1):
        names = [name for values in fold.values() for name in values]
        yield "+".join(names) if len(names) <= len(columns) else f"fold{number}", fold


def _parts(
    images: pd.DataFrame, experiment: str, held: Held, split: Split, seed: int, where: str
) -> pd.Series:
    labelled, line = images["label"].notna(), images["cell_line"]
    matches = _matching(images, held)
    inside, outside = labelled & matches.all(axis=1), labelled & ~matches.any(axis=1)
    part = pd.Series(pd.NA, images.index, "string")

    if experiment in ("within_cellline", "cumulative", "transfer"):
        test = choose_share(images[inside], split.group_by, split.test_fraction, seed, "test", least=1)
        rest = images[inside].drop(test)
        part[test] = "test"
        if experiment == "transfer":
            part[outside] = "train"
            part[choose_balanced(rest, split.group_by, split.tune_fraction, seed)] = "tune"
        else:
            part[rest.index] = "train"
        if experiment == "cumulative":
            lines = sorted(line[labelled].unique())
            extra = [
                _spelled("split.extra_lines", name, "cell_line", lines, where) for name in split.extra_lines
            ]
            part[outside & line.isin(extra)] = "train"
    elif experiment in ("nsc", "nscb"):
        part[labelled] = "test"
    else:
        part[inside], part[outside] = "test", "train"

    if split.val_fraction and (training := part.isin(["train"])).any():
        part[choose_share(images[training], split.group_by, split.val_fraction, seed, "val", least=0)] = "val"
    tested = line.isin(held.get("cell_line", line))
    part[~labelled & ~images["control"] & tested] = "test"
    in_use = line.isin(line[part.notna()])
    return part.mask(images["control"] & in_use & part.isna(), "reference")


def _matching(images: pd.DataFrame, held: Held) -> pd.DataFrame:
    return pd.DataFrame({column: images[column].isin(names) for column, names in held.items()}, images.index)


def _spelled(key: str, name: str, column: str, choices: list[str], where: str) -> str:
    for choice in choices:
        if choice.casefold() == name.strip().casefold():
            return choice
    raise not_among(key, name, f"a {WORDS[column]} with labels in {where}", choices)


def _check_fold(name: str, fold: pd.DataFrame, experiment: str, split: Split, taught: str) -> None:
    if experiment in ("nsc", "nscb"):
        return
    if fold.loc[fold["part"] == taught, "label"].nunique() < 2:
        other = " With one cell line, use experiment=within_cellline or loco_compound."
        raise UserError(f"Holding out {name} leaves fewer than two classes to train on.{other}")
    if experiment != "final" and not (fold["part"] == "test").any():
        raise UserError(
            f"Holding out {name} leaves nothing to test on. Every class needs at least two groups of "
            f"split.group_by={split.group_by}; with locaclo, the line must have had the compound."
        )


def _check_repeated(images: pd.DataFrame, experiment: str, holdout: Holdout, path: Path) -> None:
    """The results are named after `experiment` and `holdout`, so an earlier split has to bear them out."""
    images, columns = images[images["label"].notna() & ~images["control"]], HOLDS_OUT[experiment]
    test, taught = images[images["part"] == "test"], images[images["part"].isin(["train", "val"])]
    advice = "Give the experiment= and holdout= of the run that it is from."
    tested = {name.casefold() for column in columns for name in test[column].dropna().unique()}
    for name in [holdout] if isinstance(holdout, str) else holdout or []:
        if name != "all" and name.strip().casefold() not in tested:
            raise UserError(f"split.from={path} does not hold out {name}. {advice}")
    for column in columns if experiment in UNSEEN else []:
        sides = (side[["fold", column]].dropna().drop_duplicates() for side in (test, taught))
        if len(both := pd.merge(*sides)):
            raise UserError(
                f"split.from={path} trains and tests on the {WORDS[column]} {both[column].iloc[0]}, "
                f"which experiment={experiment} does not. {advice}"
            )


def _read_split(path: Path, images: pd.DataFrame, where: str) -> pd.DataFrame:
    table = recognise(read_table(path), {}).rename(columns=str.lower)
    if missing := [name for name in ["fold", *IMAGE, "part"] if name not in table]:
        raise UserError(f"split.from={path} lacks the columns {listing(missing)}. Give a run's split.csv.")
    table = (
        table[["fold", *IMAGE, "part"]]
        .astype("string")
        .assign(part=table["part"].astype("string").str.lower())
    )
    if table.isna().any(axis=None):
        raise UserError(f"split.from={path} has blank cells. Fill them in, or delete those rows.")
    if odd := set(table["part"]) - set(PARTS):
        raise not_among("part", min(odd), f"a part that {path} can name", PARTS)
    table = table.drop_duplicates(ignore_index=True)
    if (twice := table.duplicated(["fold", *IMAGE])).any():
        raise UserError(f"split.from={path} gives two parts to {' '.join(table.loc[twice, IMAGE].iloc[0])}.")
    absent = table.merge(images, how="left", on=IMAGE, indicator=True)["_merge"] == "left_only"
    if absent.any():
        raise UserError(
            f"split.from={path} has {absent.sum()} rows that are not in {where}, such as "
            f"{' '.join(table.loc[absent, IMAGE].iloc[0])}. Give the data that it was made from."
        )
    return table
