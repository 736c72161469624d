import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from moa_lightning import UserError
from moa_lightning.screen.columns import recognise
from moa_lightning.screen.screen import first_rows, group_codes
from moa_lightning.screen.values import to_doses
from moa_lightning.screen.wells import ROWS, normalise_wells, well_position, wells_at


@given(st.integers(0, 31), st.integers(1, 48))
def test_every_spelling_of_a_well_is_one_name(row, column):
    letter = ROWS[row]
    spellings = [f"{letter}{column}", f"{letter.lower()}{column:03}", f" {letter} {column:02}"]
    spellings += [f"{letter} - {column}", f"r{row + 1:02}c{column:02}"]
    assert set(normalise_wells(pd.Series(spellings))) == {f"{letter}{column:02}"}
    assert set(wells_at(pd.Series([letter, row + 1]), pd.Series([column, column]))) == {
        f"{letter}{column:02}"
    }
    assert set(zip(*well_position(pd.Series(spellings)), strict=True)) == {(row, column - 1)}


def test_what_is_no_well_stays_as_it_is():
    names = pd.Series(["1E10", "WT1", None])
    assert normalise_wells(names).tolist() == ["1E10", "WT1", pd.NA]
    assert (np.array(well_position(names)) == -1).all()


def test_doses_with_molar_units_are_in_micromolar():
    doses = to_doses(pd.Series(["100 nM", "0,1 µM", "1mM", "3 uM", "", "n/a"]), "map.csv")
    np.testing.assert_array_equal(doses, [0.1, 0.1, 1000, 3, np.nan, np.nan])
    table = pd.DataFrame({"Dose": ["10", "10"], "dose_unit": ["nM", "uM"]})
    assert recognise(table, {})["concentration"].tolist() == [0.01, 10]
    table = pd.DataFrame({"drug": ["DMSO", "EGF", "taxol"], "dose": ["0.1%", "5 ng/ml", "30 nM"]})
    assert recognise(table, {})["concentration"].tolist() == [0.1, 5, 0.03]


@pytest.mark.parametrize(
    ("doses", "message"),
    [(["1,000", "10"], "decimals or thousands"), (["high"], "high"), (["1 µM", "1 ng/ml"], "mixes")],
)
def test_a_dose_that_is_unclear_is_refused(doses, message):
    with pytest.raises(UserError, match=message):
        to_doses(pd.Series(doses), "map.csv")


def test_known_columns_are_recognised_under_vendors_names():
    names = [
        "Image_Metadata_Cell Line",
        "PlateID",
        "PlateName",
        "WELL LABEL",
        "FOV",
        "Conc. (µM)",
        "Metadata_donor",
    ]
    table = recognise(pd.DataFrame([["T47D", "7", "P", "c - 3", "002", "1.5", "d"]], columns=names), {})
    expected = {"cell_line": "T47D", "PlateID": "7", "plate": "P", "well": "C03", "site": "2"}
    assert table.iloc[0].to_dict() == expected | {"concentration": 1.5, "donor": "d"}


def test_the_users_column_wins_and_the_other_is_kept():
    table = recognise(pd.DataFrame({"compound": ["BRD-1"], "Name": ["taxol"]}), {"compound": "name"})
    assert table.iloc[0].to_dict() == {"compound_original": "BRD-1", "compound": "taxol"}


@given(st.lists(st.tuples(st.sampled_from(["a", "b", None]), st.sampled_from([0.5, 1, np.nan])), min_size=1))
def test_group_codes_agree_with_pandas(rows):
    table = pd.DataFrame(rows, columns=["name", "dose"]).astype({"name": "category"})
    codes = group_codes(table, ["name", "dose"])
    assert codes.tolist() == table.groupby(["name", "dose"], sort=False, dropna=False).ngroup().tolist()
    assert first_rows(codes).tolist() == table.drop_duplicates().index.tolist()
