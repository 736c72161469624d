import json
import tarfile

import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr
from hypothesis import given
from hypothesis import strategies as st

from moa_lightning import UserError
from moa_lightning.prepare.export import export_of, open_export
from moa_lightning.prepare.imaged import imaged_plates

GUID = "A52B1177-9DC7-4534-9623-9DCA396EFA00"


@pytest.fixture(scope="module")
def formats(real_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    with tarfile.open(real_data / "formats.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "formats"


def plates_of(folder, names, pattern=None, indexes=(), time=None):
    return imaged_plates(export_of(folder, sorted(set(names)), pattern, list(indexes)), None, time, None)


def summary(plates):
    return {p.name: (p.fields["well"].nunique(), len(p.fields), list(p.channels)) for p in plates}


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("imagexpress/images.txt", {"HCC15691": (60, 360, [1, 2, 3, 4, 5])}),
        ("imagexpress/new_images.txt", {"E13FDAa1": (60, 360, [1, 2, 3, 4, 5])}),
        (
            "cellomics.txt",
            {"AS_09047_050428030001": (24, 72, [3]), "AS_09125_050116030001": (1, 1, [1, 2, 3])},
        ),
        ("incell6000/names.txt", {"cycle_0": (2, 4, [1, 2, 3, 4]), "cycle_1": (2, 4, [1, 2, 3, 4])}),
        (
            "yokogawa_cv8000/CV8000_paths.txt",
            {"TDO-TB-2D-20X-plq1-BF-cellmask": (240, 2159, [1, 2, 3, 4, 5])},
        ),
    ],
)
def test_vendors_file_lists(formats, tmp_path, file, expected):
    names = [line.strip(" /") for line in (formats / "file_names" / file).read_text().splitlines()]
    assert summary(plates_of(tmp_path, names)) == expected


@pytest.mark.parametrize(
    ("folder", "name", "pixel_size", "channel"),
    [
        ("phenix_index/Version1", "BR00121482", 0.598, (5, "HOECHST 33342")),
        ("phenix_index/Version7", "240624_WES_Perturbs_n_densities_1.1", 0.297, (6, "HOECHST 33342")),
        ("file_names/operetta", "Test_Sample_BALL", 1.196, (1, "Fluorescein (FITC)")),
    ],
)
def test_harmony_indexes_give_plate_channels_and_pixel_size(formats, folder, name, pixel_size, channel):
    (plate,) = imaged_plates(open_export(formats / folder), None, None, None)
    assert (plate.name, round(plate.pixel_size, 3)) == (name, pixel_size)
    assert channel in plate.channels.items()


def test_in_cell_and_yokogawa_indexes(formats):
    folder = formats / "file_names/incell6000"
    names = [line.split("/")[1] for line in (folder / "names.txt").read_text().splitlines()]
    (plate,) = plates_of(folder, names, indexes=[folder / "test_data.xdce"])
    assert (plate.name, plate.pixel_size, plate.channels[1]) == ("test_plate", 0.1625, "UV - DAPI")
    folder = formats / "file_names/yokogawa_cv8000"
    (plate,) = plates_of(
        folder, ["P_C08_T0001F005L01A05Z01C05.tif"], indexes=[folder / "MeasurementDetail.mrf"]
    )
    assert round(plate.pixel_size, 3) == 0.652


def test_real_load_data_tables(formats):
    plates = imaged_plates(open_export(formats / "load_data/BBBC021_v1_image.csv"), None, None, None)
    assert len(plates) == 55
    assert {(len(plate.fields), *plate.channels.values()) for plate in plates} == {
        (240, "DAPI", "Tubulin", "Actin")
    }
    assert list(plates[0].fields) == ["plate", "well", "site", "Replicate", "compound", "concentration"]
    (plate,) = imaged_plates(
        open_export(formats / "phenix_index/Version7/load_data_version7.csv"), None, None, None
    )
    assert (len(plate.channels), round(plate.pixel_size, 3), list(plate.fields)) == (
        7,
        0.297,
        ["plate", "well", "site"],
    )


def test_real_ome_zarr_plate(formats, prepare):
    screen = prepare(formats / "ome_zarr/hcs_ngff_2D.zarr", channels=None)
    assert screen.crops.geometry.nuclei == "0_DAPI"
    assert set(screen.fields["plate"]) == {"hcs_ngff_2D"}
    assert screen.fields["well"].tolist() == ["A02"] * 3 + ["B03"] * 3


@given(st.integers(0, 15), st.integers(1, 24), st.integers(1, 25), st.integers(1, 5))
def test_every_layout_gives_back_well_site_and_channel(tmp_path_factory, row, column, site, channel):
    well = f"{chr(65 + row)}{column:02}"
    for name in [
        f"r{row + 1:02}c{column:02}f{site:02}p01-ch{channel}sk1fk1fl1.tiff",
        f"my_B07 screen_{well}_s{site}_w{channel}{GUID}.tif",
        f"P_A01_{well}_T0001F{site:03}L01A01Z01C{channel:02}.tif",
        f"AS_1_{well}f{site:02}d{channel - 1}.TIF",
    ]:
        files = export_of(tmp_path_factory.getbasetemp(), [name], None, []).files
        assert files.loc[0, ["well", "site", "channel"]].tolist() == [well, str(site), channel]


def test_thumbnails_and_other_litter_are_passed_over(tmp_path, microscope, caplog):
    folder = microscope.plate(tmp_path / "P1")
    for name in ["Thumbs.db", f"screen_A01_s1_w1_thumb{GUID}.tif", "._screen_A01_s1_w1.tif", "plate.HTD"]:
        (folder / name).write_text("litter")
    assert len(open_export(folder).files) == 4
    assert "passed over" not in caplog.text


@pytest.mark.parametrize(
    ("names", "plates"),
    [
        (["a/x_A01_w1.tif", "b/x_A01_w1.tif"], ["a", "b"]),
        (["MCF7/p1/x_A01_w1.tif", "T47D/p1/x_A01_w1.tif"], ["MCF7_p1", "T47D_p1"]),
        (["p1/A01/x_A01_w1.tif", "p1/A02/x_A02_w1.tif"], ["p1"]),
        (["p1/w1/x_A01_w1.tif", "p1/w2/x_A01_w2.tif"], ["p1"]),
        (["one_A01_w1.tif", "two_A01_w1.tif"], ["one", "two"]),
        (["BR1__2020-11-08T14_58_34-Measurement 1/Images/r01c01f01p01-ch1sk1fk1fl1.tiff"], ["BR1"]),
    ],
)
def test_plates_are_told_apart_and_kept_together(tmp_path, names, plates):
    assert [plate.name for plate in plates_of(tmp_path, names)] == plates


def test_two_acquisitions_of_a_plate_are_not_merged(tmp_path):
    with pytest.raises(UserError, match=r"imaged more than once.*4014.*4015"):
        plates_of(tmp_path, ["HCC/2015-07-31/4014/x_A01_s1_w1.tif", "HCC/2015-07-31/4015/x_B01_s1_w1.tif"])


def test_a_pattern_that_confuses_two_files_is_refused(tmp_path):
    with pytest.raises(UserError, match="are both plate"):
        plates_of(tmp_path, ["A1_f1_dapi.tif", "A1_f2_dapi.tif"], r"(?P<well>A\d)_.*_(?P<channel>\w+)")


def test_time_points_are_never_mixed(tmp_path):
    names = [f"TimePoint_{time}/x_A01_s1_w1.tif" for time in (1, 2)]
    with pytest.raises(UserError, match="2 time points"):
        plates_of(tmp_path, names)
    assert "TimePoint_2" in plates_of(tmp_path, names, time="02")[0].files["path"].item()


def test_z_planes_are_projected(tmp_path, microscope, prepare):
    places = microscope.places()
    for z in (1, 2):
        microscope.save(tmp_path / "P1" / f"ZStep_{z}", "A01", microscope.field(places[z - 1 :: 2]))
    assert len(prepare(tmp_path / "P1")) == len(places)


def timelapse(microscope):
    """Time × z × channel × y × x. Only the second time point has cells, and only in its second plane."""
    empty = microscope.field([])
    return np.array([[empty, empty], [empty, microscope.field()]])


def test_one_tiff_with_channels_planes_and_time_points(tmp_path, microscope, prepare):
    (tmp_path / "P1").mkdir()
    metadata = {"axes": "TZCYX", "PhysicalSizeX": 1.25, "Channel": {"Name": ["DAPI", "GFP"]}}
    tifffile.imwrite(tmp_path / "P1/B3.ome.tif", timelapse(microscope), metadata=metadata)
    keys = {"pattern": r"(?P<well>[A-P]\d+)", "channels": None, "pixel_size": None}
    with pytest.raises(UserError, match="2 time points"):
        prepare(tmp_path / "P1", **keys)
    screen = prepare(tmp_path / "P1", time="2", **keys)
    assert (len(screen), screen.crops.geometry.nuclei, screen.crops.geometry.pixel_size) == (20, "DAPI", 1.25)


def test_ome_zarr_version_5(tmp_path, microscope, prepare):
    axes = [{"name": name, "unit": "nanometer"} for name in "tzcyx"]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1, 1, 1, 1250, 1250]}]}
    root = zarr.create_group(
        tmp_path / "P1.ome.zarr", attributes={"ome": {"plate": {"wells": [{"path": "B/3"}]}}}
    )
    well = root.create_group("B/3", attributes={"ome": {"well": {"images": [{"path": "0"}]}}})
    image = well.create_group("0", attributes={"ome": {"multiscales": [{"axes": axes, "datasets": [level]}]}})
    image.create_array("0", data=timelapse(microscope))
    screen = prepare(tmp_path / "P1.ome.zarr", time="2", pixel_size=None)
    assert (len(screen), *screen.metadata.loc[0, ["plate", "well"]]) == (20, "P1", "B03")
    assert (
        json.loads((tmp_path / "out.zarr/zarr.json").read_text())["attributes"]["moa_lightning"]["geometry"][
            "pixel_size"
        ]
        == 1.25
    )


def test_a_load_data_table_that_was_moved_with_its_images(tmp_path, microscope, prepare):
    microscope.plate(tmp_path / "images/P1")
    rows = {"Metadata_Plate": "0012", "Metadata_Well": ["a1", "a2"], "Metadata_Operator": "XY"}
    for number, name in enumerate(["OrigDNA", "OrigActin", "IllumDNA"], 1):
        rows[f"FileName_{name}"] = [f"screen_A0{n}_s1_w{number}.tif" for n in (1, 2)]
        rows[f"PathName_{name}"] = r"D:\lab\images\P1"
    pd.DataFrame(rows).to_csv(tmp_path / "load_data.csv", index=False)
    screen = prepare(tmp_path / "load_data.csv", channels={"DNA": "OrigDNA", "actin": 2})
    assert len(screen) == 40
    assert screen.metadata.loc[39, ["plate", "well", "Operator"]].tolist() == ["0012", "A02", "XY"]


def test_metaxpress_headers_give_pixel_size_and_stain(tmp_path):
    properties = [
        ("spatial-calibration-state", "bool", "on"),
        ("spatial-calibration-x", "float", "0.325"),
        ("spatial-calibration-units", "string", "um"),
        ("_IllumSetting_", "string", "DAPI"),
    ]
    inner = "".join(f'<prop id="{key}" type="{kind}" value="{value}"/>' for key, kind, value in properties)
    description = f"<MetaData><PlaneInfo>{inner}</PlaneInfo></MetaData>"
    image = np.zeros((8, 8), np.uint16)
    tifffile.imwrite(
        tmp_path / "x_A01_s1_w2.tif", image, description=description, software="MetaSeries", metadata=None
    )
    (plate,) = imaged_plates(open_export(tmp_path), None, None, None)
    assert (plate.pixel_size, plate.channels) == (0.325, {2: "DAPI"})


def test_dry_run_says_what_is_there_and_writes_nothing(tmp_path, microscope, command, capsys):
    microscope.plate(tmp_path / "P1", ["A01", "B02"])
    (tmp_path / "P1/screen_B02_s1_w2.tif").unlink()
    (tmp_path / "map.csv").write_text("well,compound\nA1,DMSO\nC3,taxol\n")
    command("prepare", "images=P1", "data.platemap=map.csv", "dry_run=true", "out=s.zarr", cwd=tmp_path)
    said = capsys.readouterr().out
    for text in ["ImageXpress", "P1: wells A01, B02", "channels 1, 2", "lack a channel", "P1 B02", "C03"]:
        assert text in said
    assert not (tmp_path / "s.zarr").exists()
