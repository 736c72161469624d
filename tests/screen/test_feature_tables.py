import gzip
import tarfile
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from moa_lightning import Design, UserError, iter_plates, open_screen
from moa_lightning.screen.aggregate import aggregate, group_medians
from moa_lightning.screen.profiles import choose, delimited, shelf, stream

FEATURES = ["Cells_AreaShape_Area", "Nuclei_Intensity_Mean", "Cytoplasm_Texture_Entropy"]
TABLE = "plate,well,compound,Area [µm²],ratio\n0012,A1,DMSO,1250.5,0.25\n0012,A2,taxol,980,-1.5e-3\n"


@pytest.fixture(params=["arrow", "compiled"])
def small_pieces(request, monkeypatch):
    """Small tables go the way of large ones: many pieces, on threads, through the disk."""
    monkeypatch.setattr(delimited, "PIECE_BYTES", 1)
    monkeypatch.setattr(delimited.pa, "cpu_count", lambda: 2)
    monkeypatch.setattr(stream, "BLOCK_BYTES", 1)
    monkeypatch.setattr(shelf, "MEMORY_BYTES", 500)
    monkeypatch.setattr(choose, "COMPILED_FROM", 0 if request.param == "compiled" else np.inf)


def in_order(screen, keys):
    table = screen.metadata.astype(dict.fromkeys(keys, str)).join(screen.features)
    return table.sort_values(keys, ignore_index=True)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (TABLE, "utf-8-sig"),
        (TABLE.replace("\n", "\r\n"), "cp1252"),
        (TABLE.replace(",", "\t"), "utf-16"),
        (TABLE.replace(",", ";").replace(".", ",").replace("1250", "1.250"), "utf-8"),
        (TABLE.replace("1250.5", '"1,250.5"').replace(",980", ", 980 "), "utf-8"),
        ("Results, March\n\n" + TABLE.replace("\n0012,A2", "\n,,,,\n\n0012,A2") + "Exported 2024\n", "utf-8"),
        (TABLE.replace("ratio\n", "ratio\n,,,µm²,a.u.\n") + "Total,,,2230.5,0.2\n", "utf-8"),
        (TABLE.replace("\n0012,A2", "\n" + TABLE.partition("\n")[0] + "\n0012,A2"), "utf-8"),
        ("," + TABLE.replace("\n0012", "\n7,0012"), "utf-8"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(write, small_pieces, text, encoding):
    screen = open_screen(write("table.csv", text, encoding))
    assert screen.level == "well" and list(screen.features) == ["Area [µm²]", "ratio"]
    np.testing.assert_array_equal(screen.features, np.float32([[1250.5, 0.25], [980, -1.5e-3]]))
    assert screen.metadata[["plate", "well", "compound"]].iloc[1].tolist() == ["0012", "A02", "taxol"]


@pytest.mark.parametrize("name", ["cells.csv", "cells.csv.gz", "cells.parquet", "cells.xlsx", "p[1].txt"])
def test_every_format_gives_the_same_screen(write, cells, name):
    screen = open_screen(write(name, cells))
    assert (
        screen.level == "cell"
        and screen.metadata["ObjectNumber"].tolist() == cells["Metadata_ObjectNumber"].tolist()
    )
    assert not screen.metadata[["cell_line", "batch", "plate", "well", "site"]].isna().any(axis=None)
    assert screen.metadata["concentration"].dtype == float and screen.labels.isna().all()
    pd.testing.assert_frame_equal(screen.features, cells[FEATURES].astype(np.float32))


def test_a_wide_parquet_file_is_read_by_columns(write, cells, tmp_path):
    wide = cells.join(pd.DataFrame(np.random.default_rng(0).normal(size=(len(cells), 200))).add_prefix("f"))
    wide.to_parquet(tmp_path / "wide.parquet", row_group_size=47)
    screen = open_screen(tmp_path / "wide.parquet")
    pd.testing.assert_frame_equal(screen.features, wide.iloc[:, 5:].astype(np.float32))


@pytest.mark.parametrize("level", ["image", "well"])
@pytest.mark.parametrize("order", ["sorted", "shuffled", "respelled", "a site left out"])
def test_medians_agree_with_pycytominer_in_any_order(write, cells, small_pieces, level, order):
    import pycytominer

    written, exclude = cells.sample(frac=1, random_state=0) if order == "shuffled" else cells.copy(), None
    if order == "respelled":
        written.loc[:2, "Metadata_Well"] = "a1"
    if order == "a site left out":
        exclude = write("out.csv", "plate,well,site\nP2,A10,2\n")
        cells = cells.query(
            "not (Metadata_Plate == 'P2' and Metadata_Well == 'A10' and Metadata_Site == '2')"
        )
    keys = ["plate", "well", "site"][: 3 if level == "image" else 2]
    strata = [f"Metadata_{key.title()}" for key in keys]
    expected = pycytominer.aggregate(cells, strata, FEATURES, "median")
    path = write("cells.csv", written)
    for screen in (
        open_screen(path, level=level, exclude=exclude),
        aggregate(open_screen(path, exclude=exclude), level),
    ):
        found = in_order(screen, keys)
        np.testing.assert_allclose(found[FEATURES], expected[FEATURES], rtol=1e-6)
        assert found["n_cells"].tolist() == cells.groupby(strata).size().tolist()
        assert screen.level == level and "ObjectNumber" not in found


@given(st.lists(st.tuples(st.integers(0, 3), st.floats(-1e3, 1e3, width=32) | st.just(np.nan)), min_size=1))
def test_group_medians_agree_with_pandas(rows):
    groups, values = map(np.array, zip(*rows, strict=True))
    codes = pd.factorize(groups)[0]
    expected = pd.Series(values).groupby(codes).median()
    np.testing.assert_allclose(group_medians(np.float32([values]), codes)[:, 0], expected, atol=1e-3)


def test_plates_come_one_at_a_time_from_a_shuffled_table(write, cells, small_pieces):
    platemap = write("map.csv", "well,cell_line\nA1,T47D\nA2,T47D\nA10,T47D\nB1,KPL4\nB2,KPL4\nB10,KPL4\n")
    plates = list(iter_plates(write("cells.csv", cells.sample(frac=1, random_state=1)), platemap=platemap))
    assert [len(plate.metadata.drop_duplicates(["cell_line", "plate"])) for plate in plates] == [1] * 6
    keys = ["plate", "well", "site", "ObjectNumber"]
    found = pd.concat([in_order(plate, keys) for plate in plates]).sort_values(keys)
    np.testing.assert_array_equal(found[FEATURES], cells[FEATURES].astype(np.float32))
    assert all(plate.fields["n_cells"].tolist() == [5] * 6 for plate in plates)


def test_memory_follows_one_plate(write, monkeypatch):
    monkeypatch.setattr(shelf, "MEMORY_BYTES", 0)
    monkeypatch.setattr(stream, "BLOCK_BYTES", 2**16)
    plate = pd.DataFrame(np.random.default_rng(0).random((4000, 100), np.float32)).add_prefix("f")
    plate = plate.assign(well=np.tile(["A1", "A2"], 2000))
    paths = [write(f"p{number}.parquet", plate.assign(plate=number)) for number in range(16)]

    def peak(paths):
        tracemalloc.start()
        assert len(open_screen(paths, level="well")) == 2 * len(paths)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(paths) < peak(paths[:2]) + 2 * plate.memory_usage().sum()


def test_numbers_that_name_or_place_a_row_are_never_features(write, cells, caplog):
    names = [
        "Row",
        "Col",
        "PlateID",
        "ImageNumber",
        "replicate",
        "Cells_Location_Center_X",
        "X",
        "Position Y [µm]",
    ]
    names += [
        "Nuclei_AreaShape_Center_Y",
        "Cells_Parent_Nuclei",
        "Cells_Neighbors_FirstClosestObjectNumber_5",
    ]
    names += ["Nuclei - Object No in Nuclei", "Cells_AreaShape_BoundingBoxMinimum_X", "Metadata_passage"]
    table = cells.assign(**dict.fromkeys(names, 1), heart_number=pd.factorize(cells["Metadata_Well"])[0])
    screen = open_screen(write("cells.csv", table))
    assert list(screen.features) == FEATURES
    assert {"replicate", "passage", "heart_number"} <= set(screen.metadata)
    assert "plate from Metadata_Plate" in caplog.text and "Features (3)" in caplog.text


def test_values_that_are_no_numbers_are_missing_and_counted(write, small_pieces, caplog):
    odd = ["na", "NaN", "inf", "-Inf", "", "#DIV/0!", "oops", "1e999"]
    rows = "".join(f"A{n + 1},{value},{n}\n" for n, value in enumerate([*range(12), *odd]))
    screen = open_screen(write("wells.csv", "well,a,b\n" + rows))
    assert screen.features.isna().sum().tolist() == [len(odd), 0] and len(screen) == 20
    assert "8 of 40 feature values" in caplog.text and "Text among the numbers of a" in caplog.text


def test_a_column_that_turns_to_text_is_metadata_throughout(write, small_pieces):
    first = write("1.csv", "plate,well,Target protein,area\nP1,A1,500,1\n")
    second = write("2.csv", "plate,well,Target protein,area\nP2,A1,TP53,2\n")
    screen = open_screen([first, second])
    assert list(screen.features) == ["area"] and screen.metadata["Target protein"].tolist() == ["500", "TP53"]


def test_a_folder_with_empty_and_narrower_files_loads(write, cells, tmp_path):
    write("export/0.csv", cells[:0])
    write("export/1.csv", cells[:60].drop(columns=FEATURES[1]))
    write("export/more/2.csv", cells[60:].rename(columns={"Metadata_Well": "Well"}))
    write("export/3.csv", "")
    write("export/README.txt", "Imaged in March.\n")
    write("export/layout.csv", "well,compound\nA1,DMSO\n")
    screen = open_screen(tmp_path / "export")
    expected = cells[FEATURES].astype(np.float32)
    expected.loc[:59, FEATURES[1]] = np.nan
    pd.testing.assert_frame_equal(screen.features[FEATURES], expected)


@pytest.mark.parametrize("names", [("P1.csv", "P2.csv"), ("P1/A1.csv", "P1/A2.csv", "P2/A1.csv")])
def test_files_name_the_plates_where_no_column_does(write, tmp_path, names):
    for name in names:
        write(f"export/{name}", "well,area\n" + (f"{name[3:5]},1\n" if "/" in name else "A1,1\nA2,2\n"))
    assert open_screen(tmp_path / "export").metadata["plate"].tolist()[:3] == ["P1", "P1", "P2"]


HARMONY = "Database Name\tOperetta\nPlate Name\t{}\nMeasurement\tMeasurement 1\n\n[Data]\n"
HARMONY += (
    "Row\tColumn\tTimepoint\tNuclei - Number of Objects\tArea - Mean per Well\tCell Type\tCell Count\t\n"
)


def test_harmony_names_its_plate_above_the_header(write):
    paths = [
        write(f"{n}/PlateResults.txt", HARMONY.format(n) + "2\t3\t0\t41\t1.5\tHeLa\t900\t\n")
        for n in ("x", "y")
    ]
    screen = open_screen(paths)
    assert screen.metadata[["cell_line", "plate", "well", "n_cells"]].iloc[1].tolist() == [
        "HeLa",
        "y",
        "B03",
        41,
    ]
    assert list(screen.features) == ["Nuclei - Number of Objects", "Area - Mean per Well"]


def test_time_points_are_not_mixed(write):
    path = write(
        "PlateResults.txt", HARMONY.format("P") + "2\t3\t0\t41\t1.5\tHeLa\t9\t\n2\t3\t1\t50\t2\tHeLa\t9\t\n"
    )
    with pytest.raises(UserError, match="several values of Timepoint"):
        open_screen(path)
    screen = open_screen(path, exclude=write("out.csv", "timepoint\n0\n"), level="well")
    assert screen.metadata["n_cells"].tolist() == [50]


@pytest.mark.parametrize("level", ["cell", "well"])
def test_a_plate_given_twice_is_refused(write, cells, level):
    table = cells if level == "cell" else cells[::10].drop(columns="Metadata_ObjectNumber")
    with pytest.raises(UserError, match=r"P1 A01 is in the data more than once, in .*a.csv, .*b.csv"):
        open_screen([write("a.csv", table), write("b.csv", table)])


def test_images_sum_their_cells_and_carry_their_flags(write):
    text = "well,site,Count_Cells,Metadata_QCFlag,saturated,area\n"
    text += "A1,1,10,0,no,1\nA1,2,20,1,no,3\nA2,1,5,0,TRUE,7\n"
    images = open_screen(write("images.csv", text))
    assert images.level == "image" and images.metadata["bad_image"].tolist() == [False, True, True]
    wells = open_screen(write("images.csv", text), level="well")
    assert wells.metadata["n_cells"].tolist() == [30, 5] and wells.features["area"].tolist() == [2, 7]


def test_embeddings_read_back(write):
    table = pd.DataFrame(
        {"plate": "P", "well": ["A01", "A02"], "site": "1", "n_cells": [7, 9], "dose": [0.1, None]}
    )
    table = table.add_prefix("Metadata_").assign(embedding_0=[0.5, 1], embedding_1=[2.0, 3])
    screen = open_screen(write("embeddings.parquet", table))
    assert screen.level == "well" and list(screen.features) == ["embedding_0", "embedding_1"]
    assert screen.metadata["n_cells"].tolist() == [7, 9] and screen.metadata["concentration"][0] == 0.1


@pytest.mark.parametrize("name", ["cells.csv", "cells.csv.gz", "cells.parquet", "cells.xlsx"])
def test_a_file_cut_short_is_refused(write, cells, name):
    path = write(name, cells)
    content = path.read_bytes()
    path.write_bytes(content[: content.rindex(b",taxol")] if name == "cells.csv" else content[:-200])
    with pytest.raises(UserError, match="Export or copy it again"):
        open_screen(path)


def test_mistakes_in_the_path_are_named(write, tmp_path):
    with pytest.raises(UserError, match="does not exist"):
        open_screen(tmp_path / "nothing*.csv")
    with pytest.raises(UserError, match="no table of features"):
        open_screen(write("map.csv", "well,compound\nA1,DMSO\n"))
    with pytest.raises(UserError, match="limit is 20,000"):
        open_screen(
            write("wide.csv", ",".join(f"f{n}" for n in range(20_001)) + "\n" + "1," * 20_000 + "1\n")
        )
    with pytest.raises(UserError, match="no feature in common"):
        open_screen([write("nuclei.csv", "well,area\nA1,1\n"), write("spots.csv", "well,size\nA1,1\n")])


def test_a_full_disk_says_where_to_make_room(write, cells, small_pieces, monkeypatch):
    monkeypatch.setattr(shelf.tempfile, "TemporaryFile", lambda dir: open("/dev/full", "w+b"))  # noqa: PTH123, SIM115
    with pytest.raises(UserError, match=r"No space left.*MOA_CACHE"):
        list(iter_plates(write("cells.csv", cells)))


NUMBERS = st.floats(width=32, allow_infinity=False).flatmap(
    lambda value: st.sampled_from([repr(value), f"{value:.3f}", f"{value:.17E}", f"{value:.0f}", ""])
)


@given(st.lists(st.tuples(NUMBERS, st.sampled_from(["", "é", '"a,b"']), NUMBERS), min_size=1))
def test_the_compiled_reader_agrees_with_python(rows):
    from moa_lightning.screen.profiles.scan import scan

    values, (texts,) = scan("\r\n".join(map(",".join, rows)).encode(), ",", ".", np.int32([0, -2, 1]))
    np.testing.assert_array_equal(values, [[np.float32(cell or "nan") for cell in row[::2]] for row in rows])
    assert texts.to_pylist() == [row[1].strip('"') for row in rows]


@pytest.mark.parametrize(
    "row", ["1", "1,a,3", "1x,a", "1e,a", ".,a", '1,"a\nb"', '1,"a""b"', "1e999,a", "1 ,a"]
)
def test_the_compiled_reader_gives_up_at_anything_unusual(row):
    from moa_lightning.screen.profiles.scan import scan

    assert scan(row.encode(), ",", ".", np.int32([0, -2])) is None


def test_real_tables(real_data, formats, tmp_path):
    def shape(screen):
        return screen.level, *screen.features.shape

    folder = real_data / "bbbc021_wells"
    screen = open_screen(folder, platemap=folder / "platemap.csv")
    assert (
        shape(screen) == ("well", 632, 459)
        and screen.is_control.sum() == 330
        and screen.labels.nunique() == 12
    )
    screen = open_screen(real_data / "idr0028_two_lines", Design("gene", "gene", control=("mock",)))
    assert shape(screen) == ("well", 2545, 128) and screen.is_control.sum() == 1258
    assert shape(open_screen(real_data / "periscope_genes")) == ("well", 3454, 56)
    assert shape(open_screen(formats / "tables/columbus_edited")) == ("well", 1536, 133)
    assert shape(open_screen(formats / "tables/in_carta")) == ("cell", 144, 134)
    for name, expected in {
        "schibler_wells": ("well", 6144, 16),
        "schibler_cells": ("cell", 289_074, 7),
    }.items():
        with tarfile.open(real_data / name / "columbus_export.tar.xz") as archive:
            archive.extractall(tmp_path / name, filter="data")
        assert (
            shape(screen := open_screen(tmp_path / name, platemap=real_data / name / "platemap.csv"))
            == expected
        )
    summaries = open_screen(tmp_path / "schibler_cells/input/*.result.1.txt")
    keys = ["plate", "well"]
    assert in_order(aggregate(screen, "well"), keys)["n_cells"].equals(in_order(summaries, keys)["n_cells"])


def test_the_example_opens_from_a_filled_cache(real_data, formats, tmp_path, monkeypatch):
    import hydra

    from moa_lightning.cli.data import data_arguments
    from moa_lightning.files import CONF
    from moa_lightning.screen import examples

    monkeypatch.setenv("MOA_CACHE", str(tmp_path))
    (folder := tmp_path / "examples/bbbc021_wells").mkdir(parents=True)
    (folder / examples.PROFILES).write_bytes((real_data / "bbbc021_wells/profiles.csv.gz").read_bytes())
    images = (formats / "load_data/BBBC021_v1_image.csv").read_bytes()
    with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        data = hydra.compose("train", ["data=bbbc021_wells"]).data
    (folder / examples.IMAGES).write_bytes(gzip.compress(images.replace(b"taxol", b"other"), 1))
    with pytest.raises(UserError, match="not the expected table"):
        data_arguments(data)
    (folder / examples.IMAGES).write_bytes(gzip.compress(images, 1))
    expected = open_screen(folder / examples.PROFILES, platemap=real_data / "bbbc021_wells/platemap.csv")
    pd.testing.assert_frame_equal(open_screen(**data_arguments(data)).metadata, expected.metadata)
