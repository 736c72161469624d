import json
from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pytest
import tifffile
from scipy.ndimage import center_of_mass, gaussian_filter, zoom

from moa_lightning import UserError
from moa_lightning.discovery.cells import well_medians
from moa_lightning.discovery.layout import relative_counts
from moa_lightning.prepare.plates import PlateMaps
from moa_lightning.screen.store import Store

WELLS = [f"A{column:02}" for column in range(1, 13)]


def crops_of(screen):
    return screen.crops.read(np.arange(len(screen)))


def plate_folder(tmp_path):
    return Store(tmp_path / "out.zarr").plates()[0].folder


def flags(tmp_path):
    return pd.read_parquet(plate_folder(tmp_path) / "fields.parquet").set_index("well")["flag"].dropna()


@pytest.mark.parametrize("pixel_size", [1.25, 0.4, None])
def test_a_dot_is_at_its_crops_centre_in_fields_of_two_sizes(tmp_path, microscope, prepare, pixel_size):
    dots = {"A01": ((160, 200), (101, 57)), "A02": ((301, 240), (222, 180)), "A03": ((160, 200), (9, 190))}
    for well, (shape, place) in dots.items():
        microscope.save(tmp_path / "P1", well, microscope.field([place], shape))
    screen = prepare(tmp_path / "P1", pixel_size=pixel_size)
    np.testing.assert_allclose(screen.metadata[["y", "x"]], [place for _, place in dots.values()], atol=0.5)
    assert screen.metadata["image"][1] == str(tmp_path / "P1/screen_A02_s1_w1.tif")
    for crop in crops_of(screen):
        np.testing.assert_allclose(center_of_mass(crop[0] > 1200), len(crop[0]) // 2, atol=0.8)


def test_paper_crops_are_the_fields_own_pixels_moved_inward(tmp_path, microscope, prepare):
    field = microscope.field([(20, 390), (180, 200)], (360, 420))
    microscope.save(tmp_path / "P1", "A01", field, compression="lzw")
    crops = crops_of(prepare(tmp_path / "P1", crop="paper", illumination=False))
    np.testing.assert_array_equal(crops, [field[:, :300, 120:], field[:, 30:330, 50:350]])


def test_tiles_are_a_grid_without_the_empty_ones(tmp_path, microscope, prepare):
    field = microscope.field(microscope.places((128, 128), 32), (128, 192))
    microscope.save(tmp_path / "P1", "A01", field)
    screen = prepare(tmp_path / "P1", crop="tiles", illumination=False)
    assert screen.metadata[["y", "x"]].to_numpy().tolist() == [[32, 32], [32, 96], [96, 32], [96, 96]]
    np.testing.assert_array_equal(crops_of(screen)[1], field[:, :64, 64:128])


def test_an_empty_well_is_reported_with_zero_cells(tmp_path, microscope, prepare):
    microscope.plate(tmp_path / "P1")
    microscope.save(tmp_path / "P1", "A03", microscope.field([]))
    microscope.save(tmp_path / "P1", "A04", microscope.field([(50, 50), (90, 120)], radius=1.2, height=100))
    assert prepare(tmp_path / "P1").fields["n_cells"].tolist() == [20, 20, 0, 0]


def test_a_plate_with_no_cell_at_all_is_kept_and_said(tmp_path, microscope, prepare, caplog):
    microscope.plate(tmp_path / "plates/P1")
    microscope.plate(tmp_path / "plates/P2", places=[])
    assert prepare(tmp_path / "plates").fields["n_cells"].tolist() == [20, 20, 0, 0]
    assert "No cell was found on plate P2" in caplog.text


def test_the_nuclear_channel_is_never_assumed(tmp_path, microscope, prepare):
    field = np.stack([microscope.field([(80, 100)])[1], microscope.field()[0]])
    microscope.save(tmp_path / "P1", "A01", field)
    for channels in (None, ["GFP", "H2B"]):
        with pytest.raises(UserError, match="not known which channel stains the nuclei"):
            prepare(tmp_path / "P1", channels=channels)
    assert len(prepare(tmp_path / "P1", channels=["GFP", "H2B"], nuclei="H2B")) == 20


def test_names_in_the_wrong_order_are_caught_by_the_sources_own(real_data, prepare):
    with pytest.raises(UserError, match=r"5 \(HOECHST 33342\) a DNA stain"):
        prepare(real_data / "cpjump1_fields", channels=["DNA", "ER", "RNA", "AGP", "Mito"])


@pytest.mark.parametrize("pixel_sizes", [(1.25, 0.625), (None, None)])
def test_another_magnification_is_resampled_to_a_runs_scale(tmp_path, microscope, prepare, pixel_sizes):
    first = prepare(microscope.plate(tmp_path / "P1"), pixel_size=pixel_sizes[0])
    (tmp_path / "run/model").mkdir(parents=True)
    (tmp_path / "run/model/model.json").write_text(
        json.dumps({"about": {"geometry": asdict(first.crops.geometry)}})
    )
    field = microscope.field(2 * microscope.places(), (320, 400), radius=12)
    microscope.save(tmp_path / "P2", "A01", field[::-1])
    keys = {"channels": ["actin", "DNA"], "like": tmp_path / "run", "pixel_size": pixel_sizes[1]}
    second = prepare(tmp_path / "P2", "new.zarr", **keys)
    assert second.crops.geometry == first.crops.geometry
    areas = [(crops_of(screen)[:, 0, 20:44, 20:44] > 1200).mean() for screen in (first, second)]
    assert areas[1] == pytest.approx(areas[0], rel=0.15)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"crop": "paper"}, "crop=cell, which is fixed"),
        ({"crop_size": 128}, "crop_size=64, which is fixed"),
        ({"pixel_size": None}, "Give pixel_size="),
        ({"channels": ["DNA", "ER"]}, "have no actin"),
    ],
)
def test_a_stores_geometry_is_fixed(tmp_path, microscope, prepare, keys, message):
    prepare(microscope.plate(tmp_path / "P1", ["A01"]))
    with pytest.raises(UserError, match=message):
        prepare(microscope.plate(tmp_path / "P2", ["A01"], seed=1), **keys)


def test_uneven_light_is_evened_for_cells_and_background(tmp_path, microscope, prepare):
    y, x = np.mgrid[-1:1:160j, -1:1:200j]
    screen = prepare(microscope.plate(tmp_path / "P1", WELLS, light=1 - 0.2 * (x**2 + y**2) + 0.1 * x))
    crops = crops_of(screen).astype(float)
    nuclei, background = (
        crops[:, 0, 31:34, 31:34].mean(axis=(1, 2)),
        crops[:, 0, 20:24, 20:24].mean(axis=(1, 2)),
    )
    assert nuclei.std() / nuclei.mean() < 0.02  # 0.13 before
    assert background.std() / background.mean() < 0.02


@pytest.mark.parametrize("offset", [0, 100])
def test_uneven_light_is_read_from_the_cells_where_the_background_is_dark(
    tmp_path, microscope, prepare, offset
):
    y, x = np.mgrid[-1:1:160j, -1:1:200j]
    nuclei = microscope.plane(microscope.places()) * (1 - 0.2 * (x**2 + y**2) + 0.1 * x)
    for number, well in enumerate(WELLS[:6], 1):
        microscope.save(tmp_path / "P1", well, (offset + number * nuclei[None]).astype(np.uint16))
    crops = crops_of(prepare(tmp_path / "P1", channels=["DNA"]))[:20, 0]
    assert crops[:, 32, 32].std() / crops[:, 32, 32].mean() < 0.02
    assert set(crops[:, 20, 20]) == {offset}


def test_even_light_is_left_alone_though_cells_differ(tmp_path, microscope, prepare):
    rng, nuclei = np.random.default_rng(0), [microscope.plane([place]) for place in microscope.places()]
    for well in WELLS[:6]:
        field = 300 + np.tensordot(rng.lognormal(0, 0.3, len(nuclei)), nuclei, 1)
        microscope.save(tmp_path / "P1", well, field[None].astype(np.uint16))
    prepare(tmp_path / "P1", channels=["DNA"])
    np.testing.assert_allclose(np.load(plate_folder(tmp_path) / "preview.npz")["gain"], 1, atol=0.03)


def test_a_lone_field_does_not_imprint_its_cells(tmp_path, microscope, prepare):
    colony = microscope.places((100, 120), 18)
    microscope.save(tmp_path / "P1", "A01", microscope.field(colony))
    prepare(tmp_path / "P1")
    np.testing.assert_allclose(np.load(plate_folder(tmp_path) / "preview.npz")["gain"], 1, atol=0.03)


def test_bad_fields_are_flagged_but_odd_or_few_cells_are_not(tmp_path, microscope, prepare):
    folder = microscope.plate(tmp_path / "P1", WELLS[:6])
    glare = microscope.field()
    glare[1, 30:100, 40:110] = 65535
    odd = {
        "B01": gaussian_filter(microscope.field(), (0, 4, 4)),
        "B02": microscope.field(height=200_000),
        "B03": glare,
        "C01": microscope.field([(80, 100)]),
        "C02": microscope.field(microscope.places(step=60), radius=15),
        "C03": microscope.field(radius=3, height=20_000),
        "C04": microscope.field(height=300),
    }
    for well, field in odd.items():
        microscope.save(folder, well, field)
    screen = prepare(folder)
    assert flags(tmp_path).str.split(":").str[0].to_dict() == {
        "B01": "out of focus",
        "B02": "saturated",
        "B03": "saturated",
    }
    assert (
        set(screen.metadata["well"]) == set(screen.fields["well"]) == {*WELLS[:6], "C01", "C02", "C03", "C04"}
    )
    assert "B01" in set(prepare(folder, "all.zarr", keep_flagged=True).metadata["well"])


def test_a_corrupt_file_or_missing_channel_costs_only_its_field(tmp_path, microscope, prepare, caplog):
    folder = microscope.plate(tmp_path / "P1", WELLS[:7])
    microscope.save(folder, "A02", microscope.field(), compression="lzw")
    microscope.save(folder, "A07", microscope.field(), compression="lzw")
    (folder / "screen_A01_s1_w1.tif").write_bytes(b"")
    for name in ("screen_A02_s1_w2.tif", "screen_A03_s1_w1.tif"):
        (folder / name).write_bytes((folder / name).read_bytes()[:9000])
    (folder / "screen_A04_s1_w2.tif").unlink()
    tifffile.imwrite(folder / "screen_A05_s1_w2.tif", np.zeros((9, 9), np.uint16))
    whole = (folder / "screen_A07_s1_w1.tif").read_bytes()
    (folder / "screen_A07_s1_w1.tif").write_bytes(whole[:3000] + b"\xff" * 6000 + whole[9000:])
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert set(prepare(folder).metadata["well"]) == {"A06"}
    assert "6 field(s) were left out" in caplog.text
    assert "P1 A04 site 1: channel actin is missing" in caplog.text
    assert len(pd.read_csv(plate_folder(tmp_path) / "left_out.csv")) == 6
    assert before == {path: path.read_bytes() for path in folder.iterdir()}


def test_a_plate_imaged_again_is_refused_until_it_is_named(tmp_path, microscope, prepare):
    first = crops_of(prepare(microscope.plate(tmp_path / "monday/P1")))
    again = microscope.plate(tmp_path / "friday/P1", seed=1)
    with pytest.raises(UserError, match="already has a plate P1"):
        prepare(again)
    both = prepare(again, plate="P1b")
    np.testing.assert_array_equal(crops_of(both)[both.metadata["plate"] == "P1"], first)
    assert len(both) == 2 * len(first)


def test_excluded_fields_are_not_cut(tmp_path, microscope, prepare):
    (tmp_path / "bad.csv").write_text("well\na1\n")
    microscope.plate(tmp_path / "P1")
    microscope.save(tmp_path / "P1", "A03", microscope.field([(80, 100)]))
    screen = prepare(tmp_path / "P1", platemaps=PlateMaps(exclude=[tmp_path / "bad.csv"]))
    assert screen.fields[["well", "n_cells"]].to_numpy().tolist() == [["A02", 20], ["A03", 1]]


def test_stitched_wells_are_refused_at_once(tmp_path, microscope, prepare):
    microscope.save(tmp_path / "P1", "A01", np.zeros((2, 2, 12_001), np.uint8))
    with pytest.raises(UserError, match="the limit is 12,000"):
        prepare(tmp_path / "P1")
    assert not (tmp_path / "out.zarr").exists()


@pytest.mark.parametrize(
    "tables",
    [
        {"Nuclei.csv": "Metadata_Well,Metadata_Site,Location_Center_X,Location_Center_Y\na2,01,60.5,21\n"},
        {"Nuclei.csv": "mask;centroid-0;centroid-1\nmasks/screen_A02_s1_w1_cp_masks.png;21;60,5\n"},
        {
            "Nuclei.csv": "ImageNumber,ObjectNumber,AreaShape_Center_X,AreaShape_Center_Y\n2,1,60.5,21\n",
            "Image.csv": "FileName_DNA,ImageNumber\nscreen_A01_s1_w1.tif,1\nscreen_A02_s1_w1.tif,2\n",
        },
    ],
)
def test_the_users_centres_replace_detection(tmp_path, microscope, prepare, tables):
    for name, text in tables.items():
        (tmp_path / name).write_text(text)
    screen = prepare(microscope.plate(tmp_path / "P1"), centres=tmp_path / "Nuclei.csv")
    assert screen.metadata[["well", "y", "x"]].to_numpy().tolist() == [["A02", 21, 60.5]]
    assert screen.fields["n_cells"].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("well,site,x,y\nA01,1,20,900\n", "outside"),
        ("well,site,x,y\nH12,1,20,20\n", "No row"),
        ("well,x,y\nA01,20,20\n", "several fields"),
        ("well,site,area\nA01,1,20\n", "needs the columns x and y"),
    ],
)
def test_centres_that_do_not_fit_are_refused(tmp_path, microscope, prepare, text, message):
    microscope.save(microscope.plate(tmp_path / "P1", ["A01"]), "A01", microscope.field(), site=2)
    (tmp_path / "centres.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        prepare(tmp_path / "P1", centres=tmp_path / "centres.csv")


def test_centres_of_another_plate_of_the_export_are_refused(tmp_path, microscope, prepare):
    for seed, name in enumerate(["P1", "P2"]):
        microscope.plate(tmp_path / "export" / name, ["A01"], seed)
    (centres := tmp_path / "centres.csv").write_text("plate,well,site,x,y\nP1,A01,1,20,20\n")
    with pytest.raises(UserError, match="of plate P1, not of P2"):
        prepare(tmp_path / "export", plate="P2", centres=centres)
    assert len(prepare(tmp_path / "export", plate={"new": "P1"}, centres=centres)) == 1


def test_a_well_that_lost_fields_is_not_taken_for_toxic(tmp_path, microscope, prepare):
    for well, site in np.ndindex(3, 4):
        field = microscope.field(microscope.places()[:3] if well == 2 else None, seed=4 * well + site)
        microscope.save(tmp_path / "P1", WELLS[well], field, site + 1)
    for site in (2, 3, 4):
        (tmp_path / f"P1/screen_A02_s{site}_w1.tif").write_bytes(b"cut")
    screen = prepare(tmp_path / "P1")
    wells = well_medians(replace(screen, features=pd.DataFrame({"area": np.ones(len(screen))}))).metadata
    assert wells["n_cells"].tolist() == [80, 20, 12]
    assert relative_counts(wells, np.array([True, True, False])) == pytest.approx([1, 1, 0.15])


def test_real_cell_painting_fields(real_data, prepare):
    folder = real_data / "cpjump1_fields"
    maps = PlateMaps(sorted(folder.glob("JUMP*")), {"compound": "pert_iname"})
    channels = {"DNA": 5, "ER": 4, "RNA": 3, "AGP": 2, "Mito": 1}
    screen = prepare(folder, channels=channels, platemaps=maps, pixel_size=None)
    assert screen.fields[["well", "compound"]].to_numpy().tolist() == [["D14", "DMSO"], ["N09", "AMG900"]]
    assert screen.crops.geometry.shape == (5, 96, 96)
    stain = crops_of(screen)[:, 0]
    assert 130 < len(stain) < 165
    assert (stain[:, 48, 48] > 3 * np.quantile(stain, 0.2, axis=(1, 2))).mean() > 0.97


@pytest.mark.parametrize("other", ["blurred", "empty", "giant"])
def test_a_plate_of_two_real_fields_is_judged_by_the_better_one(
    tmp_path, real_data, microscope, prepare, other
):
    stain = tifffile.imread(real_data / "cpjump1_fields/Images/r04c14f05p01-ch5sk1fk1fl1.tiff")
    usual = stain[280:820, 540:]
    odd = {
        "blurred": gaussian_filter(usual, 7),
        "empty": stain[960:],
        "giant": zoom(usual[:220, :220], 2.5, order=1),
    }
    microscope.save(tmp_path / "P1", "A01", [usual])
    microscope.save(tmp_path / "P1", "A02", [odd[other]])
    fields = prepare(tmp_path / "P1", channels=["DNA"]).fields
    assert (fields["n_cells"] > 0).tolist() == {
        "blurred": [True],
        "empty": [True, False],
        "giant": [True, True],
    }[other]


def test_the_store_may_lie_inside_the_export(tmp_path, microscope, prepare):
    folder = microscope.plate(tmp_path / "P7", ["A01"])
    pattern = r"(?P<plate>P\d)/screen_(?P<well>\w\d+)_s1_w(?P<channel>\d)"
    for keys in ({"pattern": pattern}, {}):
        assert len(prepare(folder, "P7/out.zarr", **keys)) == 20
