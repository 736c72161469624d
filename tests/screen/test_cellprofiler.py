import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from moa_lightning import UserError, open_screen


def export(plate):
    """Two images with cells and one without. Nuclei outnumber cells, and have other numbers."""
    image = {
        "ImageNumber": [1, 2, 3],
        "Metadata_Plate": plate,
        "Metadata_Well": ["A1", "A2", "A3"],
        "Height_DNA": 9,
    }
    nuclei = {"ImageNumber": [1, 1, 1, 2], "ObjectNumber": [1, 2, 3, 1], "AreaShape_Area": [11, 12, 13, 21]}
    cells = {
        "ImageNumber": [1, 1, 2],
        "ObjectNumber": [1, 2, 1],
        "Parent_Nuclei": [3, 1, 1],
        "AreaShape_Area": [130, 110, 210],
    }
    spots = {
        "ImageNumber": 1,
        "ObjectNumber": [1, 2, 3],
        "Parent_Nuclei": [3, 3, 2],
        "AreaShape_Area": [1, 2, 9],
    }
    tables = {"Image": image, "Nuclei": nuclei, "Cells": cells, "Spots": spots}
    return {name: pd.DataFrame(table) for name, table in tables.items()}


def check(screen):
    assert screen.metadata["plate"].tolist() == ["P1"] * 3 + ["P2"] * 3
    assert screen.metadata["well"].tolist() == ["A01", "A01", "A02"] * 2
    found = screen.features[[f"{kind}_AreaShape_Area" for kind in ("Cells", "Nuclei", "Spots")]]
    np.testing.assert_array_equal(found, [[130, 13, 1.5], [110, 11, np.nan], [210, 21, np.nan]] * 2)
    assert screen.features.shape[1] == 3
    assert screen.fields.set_index("well")["n_cells"]["A03"].tolist() == [0, 0]


@pytest.mark.parametrize("name", ["{plate}/MyExpt_{kind}.csv", "{plate}_{kind}.csv"])
def test_compartments_join_through_their_parents_within_each_image(write, tmp_path, name):
    for plate in "P1", "P2":
        for kind, table in export(plate).items():
            write(name.format(plate=plate, kind=kind), table)
    check(open_screen(tmp_path))
    assert open_screen(tmp_path, level="well").features["Nuclei_AreaShape_Area"].tolist() == [12, 21] * 2


def test_a_merged_database_tells_its_parts_apart_by_table_number(tmp_path):
    with closing(sqlite3.connect(tmp_path / "my plates?.sqlite")) as database:
        for number, plate in enumerate(["P1", "P2"]):
            for kind, table in export(plate).items():
                table = table.rename(
                    columns=lambda name, kind=kind: name if "Number" in name else f"{kind}_{name}"
                )
                table.assign(TableNumber=2**60 + number).to_sql(
                    kind, database, index=False, if_exists="append"
                )
    check(open_screen(tmp_path / "my plates?.sqlite"))


def test_one_compartment_finds_its_image_table(write):
    paths = {kind: write(f"{kind}.csv", table) for kind, table in export("P1").items()}
    screen = open_screen(paths["Nuclei"])
    assert list(screen.features) == ["Nuclei_AreaShape_Area"] and screen.metadata["well"][3] == "A02"
    write("Image.csv", export("P1")["Image"][:1])
    with pytest.raises(UserError, match="that its Image table lacks"):
        open_screen(paths["Nuclei"])


def test_a_site_without_cells_gives_header_only_files(write, tmp_path):
    for number in 1, 3:
        for kind, table in export("P1").items():
            write(f"site{number}/{kind}.csv", table[table["ImageNumber"] == number])
    assert open_screen(tmp_path).fields["n_cells"].tolist() == [2, 0]


def test_objects_combined_in_one_file_are_named_by_the_row_above(write):
    text = "Image,Image,Nuclei,Nuclei,Cells,Cells\n"
    text += "ImageNumber,Metadata_Well,ObjectNumber,AreaShape_Area,ObjectNumber,AreaShape_Area\n"
    text += "1,A1,1,5,1,50\n1,A1,2,6,2,60\n"
    screen = open_screen(write("DATA.csv", text))
    assert screen.features.to_dict("list") == {
        "Nuclei_AreaShape_Area": [5, 6],
        "Cells_AreaShape_Area": [50, 60],
    }


def test_a_table_that_cytotable_has_joined_is_taken_as_it_is(write):
    write("Image.csv", export("P1")["Image"])
    table = {"Metadata_ImageNumber": 1, "ImageNumber": 1, "Image_Metadata_Well": "A1", "Image_Count_Cells": 2}
    table |= {"Cells_Number_Object_Number": [1, 2], "Image_Granularity_1_DNA": 5, "Cytoplasm_Parent_Cells": 1}
    screen = open_screen(write("joined.parquet", pd.DataFrame(table | {"Nuclei_AreaShape_Area": [5, 6]})))
    assert screen.level == "cell" and list(screen.features) == ["Nuclei_AreaShape_Area"]


def test_real_exports(formats):
    human = open_screen(formats / "tables/cellprofiler/ExampleHuman")
    assert human.features.shape == (289, 235)
    assert human.features["Nuclei_Children_PH3_Count"].sum() > 0
    path = formats / "tables/cellprofiler/NF1_SchwannCell_data/all_cellprofiler.sqlite"
    query = """SELECT Nuclei_AreaShape_Area FROM Per_Cells c JOIN Per_Nuclei n
        ON c.ImageNumber = n.ImageNumber AND Cells_Parent_Nuclei = Nuclei_Number_Object_Number
        ORDER BY c.ImageNumber, Cells_Number_Object_Number"""
    with closing(sqlite3.connect(path)) as database:
        expected = [area for (area,) in database.execute(query)]
    schwann = open_screen(path)
    assert len(expected) == 242 and schwann.features["Nuclei_AreaShape_Area"].tolist() == expected
    assert set(schwann.metadata["plate"]) == {"001"}
    assert open_screen(formats / "tables/cytominer_sqlite").features.shape == (12, 1696)
