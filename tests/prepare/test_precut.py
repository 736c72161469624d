import imagecodecs
import numpy as np
import pandas as pd
import pytest
import tifffile

from moa_lightning import UserError, open_screen
from moa_lightning.prepare.plates import PlateMaps
from moa_lightning.prepare.precut import import_crops

CELLS = pd.DataFrame(
    {"Plate": ["0012"] * 3 + ["P2"] * 3, "Well": ["a1", "a1", "B 2"] * 2, "moa": list("xxyxxy")}
)
SAVE = {
    "npy": np.save,
    "tif": lambda path, crop: tifffile.imwrite(path, crop, photometric="minisblack"),
    "png": lambda path, crop: path.write_bytes(imagecodecs.png_encode(np.moveaxis(crop, 0, -1).copy())),
}


def random_crops(channels=3, dtype="uint16", seed=0):
    return np.random.default_rng(seed).integers(np.iinfo(dtype).max, size=(6, channels, 12, 12), dtype=dtype)


def stored(path):
    screen = open_screen(path)
    return screen.metadata, screen.crops.read(np.arange(len(screen)))


@pytest.fixture
def cells(tmp_path):
    CELLS.to_csv(tmp_path / "cells.csv", index=False)
    np.save(tmp_path / "crops.npy", random_crops())
    return tmp_path / "cells.csv"


@pytest.mark.parametrize(
    ("channels", "dtype", "last", "file"),
    [(1, "uint8", True, "c.npy"), (5, "uint16", False, "c.npz"), (8, "uint16", True, "c.npy")],
)
def test_an_array_with_a_table(tmp_path, cells, channels, dtype, last, file):
    crops = random_crops(channels, dtype)
    (np.savez_compressed if "z" in file else np.save)(
        tmp_path / file, np.moveaxis(crops, 1, -1) if last else crops
    )
    import_crops(tmp_path / file, cells, tmp_path / "s.zarr")
    metadata, read = stored(tmp_path / "s.zarr")
    assert read.dtype == dtype
    np.testing.assert_array_equal(read, crops)
    assert (metadata["plate"][0], metadata["well"].tolist()[:3]) == ("0012", ["A01", "A01", "B02"])


@pytest.mark.parametrize("suffix", SAVE)
def test_a_table_with_a_path_for_each_cell(tmp_path, suffix):
    crops, names = random_crops(), [f"{n}.{suffix}" for n in range(6)]
    for name, crop in zip(names, crops, strict=True):
        SAVE[suffix](tmp_path / name, crop)
    CELLS.assign(file=names).to_csv(tmp_path / "cells.csv", index=False)
    import_crops(None, tmp_path / "cells.csv", tmp_path / "s.zarr")
    np.testing.assert_array_equal(stored(tmp_path / "s.zarr")[1], crops)


def test_without_wells_a_column_of_the_crops_own_files_does_not_scatter_a_treatment(tmp_path):
    files = [f"{number}.npy" for number in range(6)]
    for name, crop in zip(files, random_crops(), strict=True):
        np.save(tmp_path / name, crop)
    pd.DataFrame({"image": files, "compound": list("aaabbb")}).to_csv(tmp_path / "cells.csv", index=False)
    import_crops(None, tmp_path / "cells.csv", tmp_path / "out.zarr")
    assert stored(tmp_path / "out.zarr")[0]["well"].tolist() == ["group 1"] * 3 + ["group 2"] * 3


def test_a_folder_for_each_class_with_wells_from_the_names(tmp_path, command):
    crops = random_crops()
    for n, crop in enumerate(crops):
        (folder := tmp_path / "cut" / ("round" if n > 2 else "flat")).mkdir(parents=True, exist_ok=True)
        SAVE["tif"](folder / f"B{n + 1}_cell.tif", crop)
    command("prepare", "crops=cut", r"pattern=(?P<well>[A-P]\d+)_", "out=s.zarr", cwd=tmp_path)
    metadata, read = stored(tmp_path / "s.zarr")
    assert metadata["moa"].tolist() == ["flat"] * 3 + ["round"] * 3
    assert metadata["well"].tolist() == [f"B0{n}" for n in range(1, 7)]
    np.testing.assert_array_equal(read, crops)


def test_plates_added_later_are_matched_by_channel_name(tmp_path, cells):
    out, crops = tmp_path / "s.zarr", random_crops()
    import_crops(tmp_path / "crops.npy", cells, out, channels={"DNA": 3, "actin": 1}, plate="0012")
    import_crops(tmp_path / "crops.npy", cells, out, channels={"actin": 1, "DNA": 3})
    np.testing.assert_array_equal(stored(out)[1], crops[:, [2, 0]])


def test_other_crops_under_a_name_in_use_are_refused(tmp_path, cells):
    import_crops(tmp_path / "crops.npy", cells, tmp_path / "s.zarr")
    np.save(tmp_path / "other.npy", random_crops(seed=1))
    with pytest.raises(UserError, match="already has a plate 0012"):
        import_crops(tmp_path / "other.npy", cells, tmp_path / "s.zarr")
    np.testing.assert_array_equal(stored(tmp_path / "s.zarr")[1], random_crops())


def test_excluded_wells_take_their_own_crops_with_them(tmp_path, cells):
    (tmp_path / "bad.csv").write_text("plate,well\n0012,A1\n")
    maps = PlateMaps(exclude=[tmp_path / "bad.csv"])
    import_crops(tmp_path / "crops.npy", cells, tmp_path / "s.zarr", platemaps=maps)
    np.testing.assert_array_equal(stored(tmp_path / "s.zarr")[1], random_crops()[2:])


@pytest.mark.parametrize(
    ("crops", "channels", "message"),
    [
        (random_crops()[:5], None, "5 crops but .* 6 rows"),
        (random_crops(9), None, "1 to 8 channels"),
        (random_crops(), ["DNA", "actin"], "names 2 channels"),
        (np.array([{}] * 6), None, "not a whole NumPy array"),
    ],
)
def test_mistakes_are_refused_before_a_store_is_made(tmp_path, cells, crops, channels, message):
    np.save(tmp_path / "crops.npy", crops)
    with pytest.raises(UserError, match=message):
        import_crops(tmp_path / "crops.npy", cells, tmp_path / "s.zarr", channels=channels)
    assert not (tmp_path / "s.zarr").exists()


def test_real_crops_stay_with_their_rows(tmp_path, real_data):
    folder = real_data / "bbbc021_cells"
    import_crops(folder / "crops.npz", folder / "cells.csv", tmp_path / "b.zarr")
    metadata, read = stored(tmp_path / "b.zarr")
    (crops,), table = np.load(folder / "crops.npz").values(), pd.read_csv(folder / "cells.csv")
    expected = zip(table["plate"], table["well"], crops.sum(axis=(1, 2, 3)), strict=True)
    assert sorted(zip(metadata["plate"], metadata["well"], read.sum(axis=(1, 2, 3)), strict=True)) == sorted(
        expected
    )
