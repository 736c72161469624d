from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

from moa_lightning import UserError, open_screen, predict, train
from moa_lightning.models.recipes import make_model
from moa_lightning.screen.crops import Geometry
from moa_lightning.screen.store import Store

WELLS = [("DMSO", None, 5)] * 6 + [("big", "large", 10), ("huge", "large", 11), ("wee", "small", 2)] * 2
ANSWERS = ["p_large", "p_small"]


def small_network():
    return make_model("resnet18", pretrained=False, size=32, views=1, stages=1)


def store(path, channels=("DNA", "actin"), binning=1, wells=WELLS):
    """Two plates of blobs, whose size in the second channel is their class."""
    random, (y, x) = np.random.default_rng(0), np.mgrid[-16:16, -16:16] + 0.5
    size = 32 // binning
    made = Store.create(path, Geometry(channels, (size, size), "uint16", 0.5 * binning))
    for plate in ("P1", "P2"):
        rows = [(f"A{n + 1:02d}", *well) for n, well in enumerate(wells) for _ in range(8)]
        cells = pd.DataFrame(rows, columns=["well", "compound", "moa", "radius"])
        radius = cells.pop("radius").to_numpy() * random.lognormal(0, 0.1, len(cells))
        radii = {"DNA": np.full(len(cells), 3.0), "actin": radius}
        crops = np.stack(
            [np.exp(-(y**2 + x**2) / 2 / radii[name][:, None, None] ** 2) for name in channels], 1
        )
        crops = (100 + 1000 * crops).reshape(len(cells), -1, size, binning, size, binning).mean(axis=(3, 5))
        with made.add_plate("L", plate, plate) as writer:
            writer.append(crops.astype(np.uint16), cells.assign(cell_line="L", plate=plate, site="1"))
    return path


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    return store(tmp_path_factory.mktemp("cells") / "cells.zarr")


@pytest.fixture(scope="module")
def result(cells, tmp_path_factory):
    out, hardware = tmp_path_factory.mktemp("run"), {"max_epochs": 6}
    return train(open_screen(cells), out, "loco_compound", "huge", small_network(), trainer=hardware)


@pytest.fixture(scope="module")
def called(result, cells, tmp_path_factory):
    return predict(result.out, cells, tmp_path_factory.mktemp("calls"))


def test_a_networks_own_test_cells_get_its_runs_probabilities(result, called):
    found = called.tables | {"cell": pd.read_parquet(called.out / "predictions/cell.parquet")}
    for level, theirs in result.predictions.items():
        np.testing.assert_allclose(
            found[level].query("compound == 'huge'")[ANSWERS], theirs[ANSWERS], atol=2e-3
        )
    calls = called.tables["compounds"].set_index("compound")["call"]
    assert calls.to_dict() == {"DMSO": "inactive", "big": "large", "huge": "large", "wee": "small"}


def test_example_cells_come_from_their_well_and_its_controls(called):
    with np.load(called.out / "examples.npz") as saved:
        compounds = called.tables["well"]["compound"].to_numpy()[saved["well"]]
        actin = pd.Series(saved["crops"][:, 1].mean(axis=(1, 2)))
        actin = actin.groupby(np.where(saved["is_control"], "DMSO", compounds)).mean()
    assert actin["wee"] < actin["DMSO"] < actin["big"]


@pytest.mark.parametrize(
    ("change", "within"), [({"channels": ("actin", "DNA")}, 2e-3), ({"binning": 2}, 0.15)]
)
def test_channel_order_and_pixel_size_do_not_matter(change, within, result, called, tmp_path):
    found = predict(result.out, store(tmp_path / "other.zarr", **change), tmp_path / "out").tables["well"]
    treated = found["compound"] != "DMSO"
    np.testing.assert_allclose(found[ANSWERS][treated], called.tables["well"][ANSWERS][treated], atol=within)


@pytest.mark.parametrize(
    ("change", "message"), [({"channels": ("DNA",)}, "actin"), ({"wells": WELLS[6:]}, "no negative control")]
)
def test_a_store_without_a_channel_or_controls_is_refused(change, message, result, tmp_path):
    with pytest.raises(UserError, match=message):
        predict(result.out, store(tmp_path / "other.zarr", **change), tmp_path / "out")


@pytest.mark.parametrize("wells", [WELLS, WELLS[6:]], ids=["controls", "none"])
def test_pretrained_embeddings_do_not_depend_on_which_job_made_them(wells, tmp_path):
    path = store(tmp_path / "cells.zarr", wells=wells)
    with patch("moa_lightning.models.network.Network.pretrained", small_network):
        predict("pretrained", path, tmp_path / "swept", plate="P2")
        found = [predict("pretrained", path, tmp_path / name).out for name in ("swept", "whole")]
    swept, whole = (open_screen(out / "embeddings.parquet").features for out in found)
    assert len(whole) == 2 * len(wells)
    np.testing.assert_allclose(swept, whole, atol=1e-3)
    assert not (found[0] / "predictions").exists()
