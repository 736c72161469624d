import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moa_lightning import Screen, UserError
from moa_lightning.files import write_table
from moa_lightning.screen.design import IMAGE, WELL
from moa_lightning.training.splits import Split, make_split, parts_of

TAUGHT = ["train", "val", "tune"]


def layout(lines=("L1", "L2", "L3"), plates=3, classes=3, compounds=3, sites=2):
    """Plate names recur in every line, as wells do on every plate."""
    wells = [(f"c{moa}{n}", f"m{moa}") for moa in range(classes) for n in range(compounds)] + [
        ("DMSO", None)
    ] * 3
    rows = [
        (line, f"b{plate}", f"p{plate}", f"A{well + 1:02}", str(site), compound, 1.0, moa)
        for line in lines
        for plate in range(plates)
        for well, (compound, moa) in enumerate(wells)
        for site in range(1, sites + 1)
    ]
    columns = ["cell_line", "batch", "plate", "well", "site", "compound", "concentration", "moa"]
    return Screen(pd.DataFrame(rows, columns=columns), "image")


def split_of(screen, experiment, holdout=None, seed=0, **settings):
    table = make_split(screen, experiment, holdout, Split(**settings), seed)
    return table.merge(screen.metadata, on=IMAGE)


@settings(max_examples=12)
@given(
    st.sampled_from(["well", "image", "plate", "batch", "compound"]),
    st.integers(2, 4),
    st.integers(2, 4),
    st.integers(0, 1000),
)
def test_no_group_is_on_both_sides_and_every_class_is_on_each(group_by, plates, classes, seed):
    table = split_of(layout(plates=plates, classes=classes), "within_cellline", "L2", seed, group_by=group_by)
    table = table[table["part"] != "reference"]
    keys = {"well": WELL, "image": IMAGE}.get(group_by, [group_by])
    assert table.groupby(keys)["part"].nunique().max() == 1
    assert set(table["cell_line"]) == {"L2"}
    for part in ("train", "test"):
        assert table.loc[table["part"] == part, "moa"].nunique() == classes


@settings(max_examples=8)
@given(st.integers(0, 1000))
def test_a_split_follows_from_names_not_from_row_order_or_level(seed):
    images = layout()
    cells = Screen(
        pd.concat([images.metadata] * 3).sample(frac=1, random_state=seed, ignore_index=True), "cell"
    )
    first, second = (make_split(screen, "transfer", "L1", Split(), seed) for screen in (images, cells))
    pd.testing.assert_frame_equal(first, second)


def test_seeds_differ_and_a_third_is_tested():
    first, second = (split_of(layout(plates=10), "within_cellline", "L1", seed) for seed in (0, 1))
    assert (first["part"] != second["part"]).any()
    assert (first.dropna(subset="moa")["part"] == "test").mean() == pytest.approx(0.3, abs=0.02)


def test_a_held_out_line_gives_only_its_controls():
    table = split_of(layout(), "loco_cellline", "l2")
    own = table[table["cell_line"] == "L2"]
    assert (own["part"] == np.where(own["compound"] == "DMSO", "reference", "test")).all()
    assert set(table.loc[table["cell_line"] != "L2", "part"]) == {"train", "val", "reference"}


def test_locaclo_trains_on_rows_with_neither():
    table = split_of(layout(), "locaclo", ["L1", "c00"])
    taught, test = table[table["part"].isin(TAUGHT)], table[table["part"] == "test"]
    assert "L1" not in set(taught["cell_line"]) and "c00" not in set(taught["compound"])
    assert set(zip(test["cell_line"], test["compound"], strict=True)) == {("L1", "c00")}


def test_folds_of_compounds_test_each_once_and_take_from_every_class():
    test = split_of(layout(), "loco_compound", "all", folds=3).query("part == 'test'")
    assert test.groupby("compound")["fold"].nunique().tolist() == [1] * 9
    assert test.groupby("fold")["moa"].nunique().tolist() == [3, 3, 3]


def test_transfer_and_cumulative_test_on_the_wells_of_within_cellline():
    screen = layout(plates=10)
    tables = [
        split_of(screen, "within_cellline", "L1"),
        split_of(screen, "transfer", "L1"),
        split_of(screen, "cumulative", "L1", extra_lines=("L3",)),
    ]
    tested = [table.loc[table["part"] == "test", IMAGE].to_numpy().tolist() for table in tables]
    assert tested[0] == tested[1] == tested[2]
    assert tables[1].query("part == 'tune'").groupby("moa").size().nunique() == 1
    assert set(tables[2].query("part == 'train'")["cell_line"]) == {"L1", "L3"}


def test_an_unlabelled_well_is_predicted_once_and_never_taught():
    screen = layout()
    screen.metadata.loc[screen.metadata["compound"] == "c00", "moa"] = None
    own = split_of(screen, "loco_compound", "all", folds=2).query("compound == 'c00'")
    assert set(own["part"]) == {"test"} and not own.duplicated(IMAGE).any()


def test_split_csv_repeats_a_split(tmp_path):
    screen = layout()
    first = make_split(screen, "within_cellline", "L1", Split(), seed=1)
    write_table(first, tmp_path / "split.csv")
    again = make_split(screen, "within_cellline", "L1", Split(repeat=tmp_path / "split.csv"), seed=2)
    assert parts_of(screen, again).tolist() == parts_of(screen, first).tolist()


@pytest.mark.parametrize(
    ("experiment", "holdout", "message"),
    [
        ("loco_cellline", "L22", "It has: L1, L2, L3. Did you mean L2"),
        ("loco_cellline", None, "needs holdout="),
        ("locaclo", "L1", r"\[LINE,COMPOUND\]"),
        ("final", "L1", "holds nothing out"),
    ],
)
def test_a_wrong_holdout_names_the_choices(experiment, holdout, message):
    with pytest.raises(UserError, match=message):
        make_split(layout(), experiment, holdout, Split(), 0)


@pytest.mark.parametrize(
    ("experiment", "holdout", "message"),
    [
        ("loco_cellline", None, "trains and tests on the cell line L1"),
        ("loco_compound", "all", "trains and tests on the compound"),
        ("within_cellline", "L2", "does not hold out L2"),
    ],
)
def test_an_earlier_split_cannot_pass_for_another_experiment(tmp_path, experiment, holdout, message):
    write_table(make_split(layout(), "within_cellline", "L1", Split(), 0), tmp_path / "split.csv")
    with pytest.raises(UserError, match=message):
        make_split(layout(), experiment, holdout, Split(repeat=tmp_path / "split.csv"), 0)


def test_one_line_is_told_which_experiments_suit_it():
    with pytest.raises(UserError, match="Use experiment=within_cellline"):
        make_split(layout(lines=["L1"]), "loco_cellline", None, Split(), 0)


def test_folds_that_an_experiment_does_not_use_are_told(caplog):
    make_split(layout(), "within_cellline", "L1", Split(folds=5), 0)
    assert "split.folds= is not used" in caplog.text
