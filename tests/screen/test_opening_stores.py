import numpy as np
import pandas as pd
import pytest

from moa_lightning import Design, UserError, iter_plates, open_screen
from moa_lightning.screen.crops import Geometry
from moa_lightning.screen.store import Store


@pytest.fixture
def store(tmp_path):
    """Two plates of four cells, whose pixels are their numbers. Well A03 was imaged, and is empty."""
    store = Store.create(tmp_path / "cells.zarr", Geometry(("DNA",), (4, 4), "uint8"))
    wells = pd.DataFrame({"well": ["A01", "A02", "A03"], "site": "1", "compound": ["DMSO", "taxl", "toxin"]})
    for number, plate in enumerate(["P1", "P2"]):
        fields = wells.assign(plate=plate, moa=[None, "tubulin", "death"])
        with store.add_plate("", plate, plate) as writer:
            writer.fields = fields.assign(n_cells=[2, 2, 0], flag=[None, "out of focus", None])
            crops = np.arange(4 * number, 4 * number + 4, dtype=np.uint8).repeat(16).reshape(4, 1, 4, 4)
            writer.append(crops, fields.iloc[[0, 0, 1, 1]].assign(y=[1.5, 2, 3, 4]))
    return store.path


def test_a_store_gets_the_defaults_and_its_fields_flags(store):
    screen = open_screen(store)
    assert screen.metadata.loc[0, ["cell_line", "batch", "y"]].tolist() == ["unknown", "1", 1.5]
    assert screen.metadata["bad_image"].tolist() == [False, False, True, True] * 2
    assert "n_cells" not in screen.metadata and screen.fields["n_cells"].tolist() == [2, 2, 0] * 2
    assert [(len(plate), len(plate.fields)) for plate in iter_plates(store)] == [(4, 3)] * 2


def test_a_map_corrects_cells_and_fields(store, write):
    screen = open_screen(store, platemap=write("fix.csv", "plate,well,compound\nP2,a2,taxol\nP2,a3,venom\n"))
    assert screen.metadata["compound"].tolist()[2::4] == ["taxl", "taxol"]
    assert screen.fields["compound"].tolist()[3:] == ["DMSO", "taxol", "venom"]
    screen = open_screen(store, platemap=write("moa.csv", "compound,moa\ntaxl,actin\n"))
    assert screen.labels.dropna().tolist() == ["actin"] * 4


def test_a_corrected_compound_does_not_keep_the_old_ones_mechanism(store, write):
    screen = open_screen(store, platemap=write("fix.csv", "plate,well,compound\nP1,A2,toxin\nP2,A1,new\n"))
    assert screen.labels.fillna("-").tolist()[::2] == ["-", "death", "-", "tubulin"]


def test_a_column_is_still_found_under_the_name_that_the_map_had(store):
    screen = open_screen(store, Design(perturbation="Treatment"), columns={"moa": "class"})
    assert screen.metadata["Treatment"][2] == "taxl" and screen.is_control.sum() == 4


def test_excluded_cells_take_their_crops_along(store, write):
    screen = open_screen(store, exclude=write("out.csv", "plate,well\nP1,A1\n"))
    assert (
        screen.crops.read(np.arange(6))[:, 0, 0, 0].tolist() == [2, 3, 4, 5, 6, 7] and len(screen.fields) == 5
    )


def test_stores_and_tables_do_not_mix(store, write):
    with pytest.raises(UserError, match="Give stores or tables"):
        open_screen([store, write("wells.csv", "well,area\nA1,1\n")])
