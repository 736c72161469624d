import cp_measure
import numpy as np
import pandas as pd
import pytest

from moa_lightning import open_screen
from moa_lightning.prepare import measure, measure_crops
from moa_lightning.prepare.segment import segment
from moa_lightning.screen.crops import Geometry
from moa_lightning.screen.store import Store

CHANNELS = ("ER", "RNA", "AGP", "DNA")


@pytest.fixture(autouse=True)
def uncompiled(monkeypatch):
    """For a few cells, cp_measure's NumPy code is done long before its kernels are compiled."""
    monkeypatch.setattr(cp_measure, "_ACCELERATOR", None)


def disc(y, x, radius):
    return np.hypot(*(np.mgrid[:48, :48] - np.array([y, x])[:, None, None])) <= radius


def draw(radius=6, neighbour=0, seed=0):
    """A cell of radius 14 with two nucleoli and a Golgi, and perhaps a neighbour that touches it."""
    body = disc(24, 24, 14) | (disc(24, 46, 10) & bool(neighbour))
    crop = np.array([body, body, body, disc(24, 24, radius) + neighbour * disc(24, 45, 5)], float)
    crop[1] += 2 * (disc(22, 22, 1) | disc(27, 26, 1))
    crop[2] += 2 * disc(24, 15, 1)
    return np.random.default_rng(seed).normal(100 + 300 * crop, 5).astype(np.float32)


def overlap(one, other):
    return (one & other).sum() / (one | other).sum()


@pytest.mark.parametrize(("gain", "neighbour"), [(1, 0), (1e-3, 1), (50, 6)])
def test_the_centre_cell_is_outlined_whatever_the_gain_and_the_neighbours(gain, neighbour):
    nucleus, cell = segment(gain * draw(neighbour=neighbour), 3)
    assert overlap(nucleus, disc(24, 24, 6)) > 0.7 and overlap(cell, disc(24, 24, 14)) > 0.7
    assert not cell[24, 40:].any()


def test_touching_nuclei_are_split():
    plane = 100 + 300 * (disc(24, 24, 7) | disc(24, 37, 7))
    assert overlap(segment(np.float32([plane]), 0)[0], disc(24, 24, 7)) > 0.7


def test_features_measure_what_was_drawn():
    crops = np.array([draw(5), draw(7)])
    found = pd.DataFrame(measure_crops.measure_crops(crops, CHANNELS, "DNA"))
    np.testing.assert_allclose(found["Nuclei_AreaShape_EquivalentDiameter"], [10, 14], atol=2)
    np.testing.assert_allclose(found["Cytoplasm_Intensity_MedianIntensity_ER"], 400, atol=10)
    assert found["Cells_Children_Nucleoli_Count"].tolist() == [2, 2]
    assert found["Cells_Children_Golgi_Count"].tolist() == [1, 1]
    assert (found["Nuclei_Texture_Entropy_RNA"] > 0).all() and found["Cells_Granularity_1_ER"].notna().all()
    assert not found.columns.str.contains("Location|Center|Orientation").any()


def test_a_cell_does_not_depend_on_its_batch_and_an_empty_crop_is_missing():
    noise = np.random.default_rng(0).normal(100, 5, (4, 48, 48))
    crops = np.array([100 * draw(8, 1), 0 * noise, draw(), noise, 100 * draw(4)])
    together = pd.DataFrame(measure_crops.measure_crops(crops, CHANNELS, "DNA"))
    alone = pd.DataFrame(measure_crops.measure_crops(crops[2:3], CHANNELS, "DNA"))
    np.testing.assert_allclose(together.iloc[2], alone.iloc[0], rtol=1e-4, atol=1e-4)
    assert together.isna().all(axis=1).tolist() == [False, True, False, True, False]
    assert list(measure_crops.measure_crops(crops[1:2], CHANNELS, "DNA")) == list(together)


@pytest.mark.parametrize(
    ("planes", "nuclei"), [([3], "c0"), ([0], None), ([0, 1], None), ([3, 0, 1, 2] * 2, "c0")]
)
def test_any_channels_can_be_measured(planes, nuclei):
    names = [f"c{number}" for number in range(len(planes))]
    found = pd.DataFrame(measure_crops.measure_crops(draw()[None, planes, :, 2:45], names, nuclei))
    assert found.notna().all(axis=None) and all(found.columns.str.endswith(name).any() for name in names)


def test_a_store_is_measured_once_and_a_damaged_cache_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("MOA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(measure, "PIECE", 2)
    store = Store.create(tmp_path / "cells.zarr", Geometry(CHANNELS, (48, 48), "uint16", nuclei="DNA"))
    with store.add_plate("", "P", "P") as writer:
        writer.append(
            np.uint16([draw(4), draw(6), draw(8)]), pd.DataFrame({"plate": "P", "well": ["A01"] * 3})
        )
    calls, real = [], measure_crops.measure_crops
    monkeypatch.setattr(
        measure_crops, "measure_crops", lambda crops, *rest: calls.append(len(crops)) or real(crops, *rest)
    )
    screen = open_screen(store.path)
    last = measure.measured(screen.take(np.array([2]))).features
    everything = measure.measured(screen).features
    assert calls == [1, 2] and everything["Nuclei_AreaShape_Area"].is_monotonic_increasing
    np.testing.assert_array_equal(last, everything[2:])
    cached = next(tmp_path.rglob("1.npz"))
    cached.write_bytes(cached.read_bytes()[:300])
    np.testing.assert_array_equal(
        measure.measured(screen.take(np.array([2, 0]))).features, everything.iloc[[2, 0]]
    )
    assert calls == [1, 2, 1]


def test_the_empty_crops_of_bbbc021_are_found(real_data):
    with np.load(real_data / "bbbc021_cells/crops.npz") as saved:
        crops = np.moveaxis(saved[saved.files[0]][::4], -1, 1).astype(np.float32)
    only_noise = crops[:, 0].std(axis=(1, 2)) < 2 * np.abs(np.diff(crops[:, 0])).mean(axis=(1, 2))
    assert only_noise.any() and [not segment(crop, 0)[0].any() for crop in crops] == only_noise.tolist()
