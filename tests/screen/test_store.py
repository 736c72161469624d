import json
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import pytest
import zarr

from moa_lightning.errors import UserError
from moa_lightning.screen.crops import Geometry
from moa_lightning.screen.store import PlateTaken, Store, read_stores

GEOMETRY = Geometry(("DNA", "actin"), (4, 6), "uint16")
TWO_SHARDS = GEOMETRY.cells_per_shard + 5


def add(store, name, count=3, **columns):
    rng = np.random.default_rng(count)
    crops = rng.uniform(0, 255, (count, *store.geometry.shape)).astype(store.geometry.dtype)
    with store.add_plate("", name, "source") as writer:
        for part in np.array_split(crops, 2):
            writer.append(part, pd.DataFrame({"plate": [name] * len(part)}).assign(**columns))
    return crops


@pytest.fixture
def store(tmp_path):
    return Store.create(tmp_path / "s.zarr", GEOMETRY)


@pytest.mark.parametrize(("channels", "dtype"), [(1, "uint8"), (5, "uint16"), (8, "float32")])
def test_crops_read_back_as_written_here_and_in_plain_zarr(tmp_path, channels, dtype):
    store = Store.create(tmp_path / "s.zarr", Geometry(tuple("ABCDEFGH"[:channels]), (4, 6), dtype))
    written = add(store, "P1", TWO_SHARDS)
    rows = np.random.default_rng(0).permutation(TWO_SHARDS)
    batch = read_stores([store])[1].read(rows)
    assert batch.dtype == dtype
    np.testing.assert_array_equal(batch, written[rows])
    ((_, plate),) = zarr.open_group(store.path, mode="r")["plates"].groups()
    np.testing.assert_array_equal(plate["crops"][-8:], written[-8:])


def test_compressed_and_plain_crops_share_a_shard(tmp_path):
    store = Store.create(tmp_path / "s.zarr", Geometry(("DNA",), (64, 64), "uint16"))
    noise = np.random.default_rng(0).integers(2**16, size=(1, 64, 64), dtype="uint16")
    written = np.stack([noise, noise % 16, noise // 4])
    with store.add_plate("", "P1", "source") as writer:
        writer.append(written, pd.DataFrame({"well": ["A01"] * 3}))
    index_bytes = 16 * store.geometry.cells_per_shard
    assert 2.2 < (store.plates()[0].shard_bytes[0] - index_bytes) / noise.nbytes < 2.4
    np.testing.assert_array_equal(read_stores([store])[1].read(np.arange(3)), written)
    np.testing.assert_array_equal(zarr.open_array(store.plates()[0].folder / "crops")[:], written)


def test_plates_added_later_may_have_other_columns(store):
    first = add(store, "P1", 3, dose=1.0)
    second = add(Store.create(store.path, GEOMETRY), "P2", 2, dose="high", note="new")
    add(store, "P3", 0)
    cells, crops, _ = read_stores([store])
    assert cells["dose"].tolist() == ["1"] * 3 + ["high"] * 2
    assert cells["note"].isna().tolist() == [True] * 3 + [False] * 2
    np.testing.assert_array_equal(crops.read(np.arange(5)), np.concatenate([first, second]))


@pytest.mark.parametrize("file", ["crops/c.1.0.0.0", "cells.parquet", "zarr.json"])
@pytest.mark.parametrize("cut", [True, False])
def test_a_deleted_or_cut_file_is_refused_naming_the_plate(store, file, cut):
    add(store, "good")
    add(store, "plate-7", TWO_SHARDS)
    path = store.plates()[1].folder / file
    path.write_bytes(path.read_bytes()[:-9]) if cut else path.unlink()
    with pytest.raises(UserError, match="Plate plate-7 is damaged"):
        read_stores([store])


def test_a_shard_cut_after_opening_is_not_read_as_other_cells(store):
    written = add(store, "P1", 5)
    crops = read_stores([store])[1]
    shard = store.plates()[0].folder / "crops" / "c.0.0.0.0"
    shard.write_bytes(shard.read_bytes()[:-16])
    np.testing.assert_array_equal(crops.read(np.array([2])), written[[2]])
    shard.write_bytes(shard.read_bytes()[:400])
    with pytest.raises(UserError, match="Plate P1 is damaged"):
        crops.read(np.array([2]))


def test_a_plate_that_fails_leaves_no_trace(store):
    add(store, "P1")
    with pytest.raises(KeyboardInterrupt), store.add_plate("", "P2", "source") as writer:
        writer.append(
            np.zeros((TWO_SHARDS, *GEOMETRY.shape), "uint16"), pd.DataFrame(index=range(TWO_SHARDS))
        )
        assert [plate.name for plate in store.plates()] == ["P1"]
        raise KeyboardInterrupt
    assert not list(store.path.glob("*/P2*/"))
    assert len(add(store, "P2")) == 3


def test_one_plate_has_one_writer(store):
    with store.add_plate("", "P1", "source"):
        add(store, "P2")
        with pytest.raises(PlateTaken, match="Another process"):
            add(store, "P1")


def test_forked_workers_read_after_the_parent_has(store):
    written = add(store, "P1", 50)
    crops = read_stores([store])[1]
    crops.read(np.arange(50))
    assert len(pickle.dumps(crops)) < written.nbytes
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
        batches = list(pool.map(crops.read, np.split(np.arange(50), 5), timeout=60))
    np.testing.assert_array_equal(np.concatenate(batches), written)


@pytest.mark.parametrize(
    ("geometry", "message"),
    [
        (Geometry(tuple("ABCDEFGHI"), (4, 6), "uint16"), "1 to 8 channels"),
        (Geometry(("DNA",), (2000, 2000), "uint16"), "at most 1024"),
        (Geometry(("actin", "DNA"), (4, 6), "uint16"), "has channels"),
        (Geometry(("DNA", "actin"), (4, 6), "uint8"), "has dtype"),
    ],
)
def test_another_geometry_is_refused(store, geometry, message):
    with pytest.raises(UserError, match=message):
        Store.create(store.path, geometry)


def test_a_folder_of_other_files_does_not_become_a_store(tmp_path):
    (tmp_path / "thesis.docx").touch()
    with pytest.raises(UserError, match="is not a store"):
        Store.create(tmp_path, GEOMETRY)


def test_a_newer_format_is_refused(store):
    header = json.loads((store.path / "zarr.json").read_text())
    header["attributes"]["moa_lightning"]["format_version"] += 1
    (store.path / "zarr.json").write_text(json.dumps(header))
    with pytest.raises(UserError, match="newer"):
        Store(store.path)
