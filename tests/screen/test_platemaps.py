import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from moa_lightning import Design, UserError, open_screen
from moa_lightning.screen.platemap import join_platemaps
from moa_lightning.screen.tables import read_table

WELLS = "plate,well,area\nP1,A01,1\nP1,A02,2\nP1,A10,3\nP2,A01,4\nP2,A02,5\nP2,A10,6\n"
MAP = "well,compound,concentration\nA1,DMSO,\nA2,Müller,0.5\nA10,taxol,1250.5\n"
R_MAP = '"well","compound","conc"\n"1","a 01","DMSO",NA\n"2","r01c02","Müller",0.5\n"3","A10","taxol",1250.5'
GRIDS = "Layout\ncompound,1,2,3,4,5,6,7,8,9,10\nA,DMSO,Müller,,,,,,,,taxol\n\n"
GRIDS += "Dose\n,1,2,3,4,5,6,7,8,9,10\nA,,0.5,,,,,,,,1250.5\n"


def column(screen, name):
    return screen.metadata[name].astype(object).fillna("-").tolist()


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (MAP, "utf-8"),
        (MAP, "utf-8-sig"),
        (MAP.replace("\n", "\r\n"), "cp1252"),
        (MAP.replace(",", "\t"), "utf-16"),
        (MAP.replace("\n", "\r"), "utf-8"),
        (MAP.replace("ü", "u\u0308"), "utf-8"),
        ("sep=;\n" + MAP.replace(",", ";").replace("1250.", "1.250,").replace("0.5", "0,5"), "utf-8"),
        ("Screen 4, repeat 2\nDate:,2024-01-02,\n\n" + MAP.replace("\nA2", "\n,,\nA2"), "utf-8"),
        ("Row,Column,Drug,Dose (µM)\n1,1,DMSO,\n1,2,Müller,0.5\n1,10,taxol,1250.5\n", "utf-8"),
        (R_MAP, "utf-8"),
        (GRIDS, "utf-8"),
    ],
)
def test_a_map_reads_the_same_however_it_was_saved(write, text, encoding):
    screen = open_screen(write("wells.csv", WELLS), platemap=write("map.csv", text, encoding))
    assert column(screen, "compound") == ["DMSO", "Müller", "taxol"] * 2
    assert column(screen, "concentration") == ["-", 0.5, 1250.5] * 2


def test_identifiers_stay_text_and_case_is_not_a_difference(write):
    table = write("wells.csv", "plate,well,area\n0012,1E10,1\n0012,A1,2\n0012,A2,3\n0012,A3,4\n12,A1,5\n")
    text = "plate,well,compound,gene,moa\n0012,1E10,NA,SEPT2,NA\n"
    text += "0012,A1,DMSO,,\n0012,A2, dmso,,\n0012,A3,DMSO,,\n"
    screen = open_screen(table, platemap=write("map.csv", text))
    assert screen.metadata.loc[0, ["plate", "well", "compound", "gene"]].tolist() == [
        "0012",
        "1E10",
        "NA",
        "SEPT2",
    ]
    assert column(screen, "compound") == ["NA", "DMSO", "DMSO", "DMSO", "-"]
    assert screen.labels.isna().all()


def test_wells_that_do_not_join_are_kept_counted_and_named(write, caplog):
    text = "plate,well,cell_line,compound\nP1,A1,T47D,DMSO\nP1,A2,T47D,x\nP2,A1,KPL4,DMSO\nP2,H12,KPL4,x\n"
    screen = open_screen(write("wells.csv", WELLS), platemap=write("map.csv", text))
    assert column(screen, "cell_line") == ["T47D"] * 3 + ["KPL4"] * 3
    assert screen.is_control.tolist() == [True, False, False] * 2
    assert "3 wells are not in" in caplog.text and "P1 A10, P2 A02, P2 A10" in caplog.text
    assert "P2 H12" in caplog.text


def test_a_map_of_other_plates_is_refused(write):
    with pytest.raises(UserError, match=r"No well of the data.*P1 A01.*Q1 A01"):
        open_screen(write("wells.csv", WELLS), platemap=write("map.csv", "plate,well,compound\nQ1,A1,x\n"))


def test_two_different_rows_for_a_well_are_refused_but_a_repeated_row_is_not(write):
    table = write("wells.csv", WELLS)
    assert len(open_screen(table, platemap=write("map.csv", MAP + "A01,dmso,\n"))) == 6
    with pytest.raises(UserError, match=r"A02 has different rows, with compound Müller, taxol"):
        open_screen(table, platemap=write("map.csv", MAP + "A02,taxol,0.5\n"))


def test_one_plate_name_in_two_lines_is_two_plates(write):
    table = write("wells.csv", "cell_line,plate,well,area\nT47D,P1,A1,1\nKPL4,P1,A1,2\n")
    screen = open_screen(
        table, platemap=write("map.csv", "cell_line,plate,well,compound\nkpl4,P1,A1,taxol\n")
    )
    assert column(screen, "cell_line") == ["T47D", "KPL4"] and column(screen, "compound") == ["-", "taxol"]


@pytest.mark.parametrize("by", ["batch", "Replicate"])
def test_one_plate_name_in_two_batches_or_replicates_is_two_plates(write, by):
    screen = open_screen(write("wells.csv", f"{by},plate,well,area\nw1,P1,A1,1\nw2,P1,A1,2\nw2,P2,A1,2\n"))
    assert screen.level == "well"
    assert column(screen, "plate") == ["w1/P1", "w2/P1", "P2"]


def test_a_mapped_blank_joins_and_an_absent_well_is_no_control(write):
    maps = [
        write("moa.csv", "compound,moa\ntaxol,tubulin\n"),
        write("samples.csv", "Broad Sample,pert_iname\nBRD-1,taxol\n,DMSO\n"),
        write("map.csv", "well_position,broad_sample\nA01,\nA02,BRD-1\n"),
    ]
    screen = open_screen(write("wells.csv", WELLS), platemap=maps)
    assert column(screen, "compound") == ["DMSO", "taxol", "-"] * 2
    assert column(screen, "moa") == ["-", "tubulin", "-"] * 2


def test_a_mechanism_listed_by_dose_joins_on_the_dose(write):
    moa = write("moa.csv", "compound,concentration,moa\nMüller,0.50,kinase\ntaxol,1,tubulin\n")
    screen = open_screen(write("wells.csv", WELLS), platemap=[write("map.csv", MAP), moa])
    assert column(screen, "moa") == ["-", "kinase", "-"] * 2


def test_barcodes_choose_the_layout(write):
    write("maps/barcodes.csv", "Assay_Plate_Barcode,Plate_Map_Name\nP1,first\nP2,second\nP9,third\n")
    for name in "first", "second", "third":
        folder = write(f"maps/{name}.txt", f"well\tcompound\nA1\t{name}\n").parent
    screen = open_screen(write("wells.csv", WELLS), platemap=folder)
    assert column(screen, "compound") == ["first", "-", "-", "second", "-", "-"]


def test_a_map_named_after_no_layout_is_refused_but_a_common_one_is_joined(write, tmp_path):
    barcodes = write("barcodes.csv", "barcode,layout\nP1,first\nP2,second\n")
    table, first = write("wells.csv", WELLS), write("first.csv", "well,compound\nA1,x\n")
    with pytest.raises(UserError, match="named after none"):
        open_screen(table, platemap=[barcodes, write("renamed.csv", MAP)])
    screen = open_screen(table, platemap=[barcodes, first, write("lines.csv", "well,donor\nA1,d\n")])
    assert column(screen, "compound")[::3] == ["x", "-"] and column(screen, "donor")[::3] == ["d", "d"]


def test_a_file_named_after_a_plate_maps_that_plate_only(write, tmp_path):
    for name in "P1", "P2", "P10":
        write(f"layout_{name}.csv", f",1,2\nA,{name}a,{name}b\n")
    table = write("wells.csv", WELLS)
    screen = open_screen(table, platemap=tmp_path / "layout_*.csv")
    assert column(screen, "compound") == ["P1a", "P1b", "-", "P2a", "P2b", "-"]
    assert column(open_screen(table, platemap=tmp_path / "layout_P2.csv"), "compound")[:4] == ["-"] * 3 + [
        "P2a"
    ]


def test_grids_named_after_what_they_hold_are_columns(write, tmp_path):
    write("maps/gene.csv", ",1,2\nA,mock,TP53\n")
    write("maps/donor.csv", ",1,2\nA,d1,d2\n")
    design = Design("gene", "gene", control=("mock",))
    screen = open_screen(write("wells.csv", WELLS), design, tmp_path / "maps")
    assert column(screen, "gene")[:2] == ["mock", "TP53"] and column(screen, "donor")[:2] == ["d1", "d2"]


@pytest.mark.parametrize("sheets", [("Compound", "Cell line"), ("P1", "P2"), ("P1", "spare")])
def test_a_workbooks_sheets_are_columns_or_plates(write, tmp_path, sheets):
    from openpyxl import Workbook

    book = Workbook()
    book.active.append(["Ask me about this layout"])
    for name in sheets:
        sheet = book.create_sheet(name)
        sheet.append([None, 1, 2])
        sheet.append(["A", f"of {name}"])
        sheet.merge_cells("B2:C2")
    book.save(tmp_path / "map.xlsx")
    screen = open_screen(write("wells.csv", WELLS), platemap=tmp_path / "map.xlsx")
    assert column(screen, "compound")[:3] == [f"of {sheets[0]}"] * 2 + ["-"]
    expected = {"Cell line": "of Compound", "P2": "of P2", "spare": "-"}
    assert column(screen, "compound")[3] == expected[sheets[1]]


def test_a_table_that_joins_nothing_is_refused(write):
    with pytest.raises(UserError, match="shares no column"):
        open_screen(write("wells.csv", WELLS), platemap=write("other.csv", "a,b\nx,y\n"))


def test_exclusions_name_plates_wells_or_anything_else(write, caplog):
    table, platemap = write("wells.csv", WELLS), write("map.csv", MAP)
    listed = "Plate,Well,compound,why\np1,a1,,dry\n,,taxol,stock\nP3,,,lost\n"
    screen = open_screen(table, platemap=platemap, exclude=write("out.csv", listed))
    assert screen.features["area"].tolist() == [2, 4, 5]
    assert "match nothing in the data: P3" in caplog.text
    assert len(open_screen(table, exclude=write("plates.txt", "plate\nP2\n"))) == 3
    with pytest.raises(UserError, match="columns that the data has"):
        open_screen(table, exclude=write("sites.csv", "plate,well,site\nP1,A1,3\n"))


def test_keys_name_columns_as_typed_and_mistakes_list_the_choices(write):
    table = write(
        "wells.csv",
        "Metadata_Well,Metadata_Gene,Cell Type,Barcode2,area\nA1,mock,sick,7,1\nA2,TP53,well,7,2\n",
    )
    design = Design("cell type", "gene", control=("Mock",))
    screen = open_screen(table, design, columns={"plate": "barcode2"})
    assert screen.metadata.loc[1, ["cell_line", "plate", "gene", "cell type"]].tolist() == [
        "unknown",
        "7",
        "TP53",
        "well",
    ]
    assert list(screen.features) == ["area"]
    with pytest.raises(UserError, match=r"data.label=genes is not a column.*Metadata_Gene"):
        open_screen(table, Design("genes"))
    with pytest.raises(UserError, match=r"data.columns.plate=code is not a column"):
        open_screen(table, columns={"plate": "code"})
    with pytest.raises(UserError, match=r"data.control=mok .* Did you mean mock"):
        open_screen(table, Design(perturbation="gene", control=("mok",)))
    assert open_screen(table, Design("phenotype", control=("none",)), strict=False).labels.isna().all()


@given(st.lists(st.integers(1, 12), min_size=1), st.sets(st.integers(1, 12)))
def test_a_join_keeps_every_row_in_its_place(tmp_path_factory, wells, mapped):
    path, mapped = tmp_path_factory.getbasetemp() / "any_map.csv", mapped | {wells[0]}
    path.write_text("well,compound\n" + "".join(f"b{number},c{number}\n" for number in mapped))
    table = pd.DataFrame({"well": [f"B{number:02}" for number in wells]}, range(len(wells), 0, -1))
    joined = join_platemaps(table, [path], {})
    assert joined.index.equals(table.index)
    assert joined["compound"].fillna("").tolist() == [f"c{n}" if n in mapped else "" for n in wells]


def test_a_table_that_we_wrote_reads_back(tmp_path):
    from moa_lightning.files import write_table

    table = pd.DataFrame(
        {"compound": ["=1+1", "(+)-JQ1", "-ve"], "plate": ["01", "1e3", "NA"]}, dtype="string"
    )
    write_table(table, tmp_path / "table.csv")
    pd.testing.assert_frame_equal(read_table(tmp_path / "table.csv"), table)


def test_real_maps(real_data, formats):
    def joined(plate, wells, *paths):
        return join_platemaps(pd.DataFrame({"plate": plate, "well": wells}), paths, {})

    maps = formats / "plate_maps"
    jump = joined("BR00117010", ["A01", "A02", "Z01"], real_data / "cpjump1_fields")
    assert jump["compound"].tolist() == ["gabapentin-enacarbil", "DMSO", pd.NA]
    assert joined("P", ["A01"], maps / "jump_moa")["moa"].item() == "DYRK inhibitor"
    hearts = joined(
        ["localhost220512140003_KK22-05-198", "localhost230405150001"], ["A02", "B02"], maps / "cfret"
    )
    assert hearts["compound"].tolist() == ["drug_x", "DMSO"] and hearts["concentration"][0] == 10
    grids = joined("P", ["E02"], maps / "grids/example-1.csv").iloc[0]
    assert grids[["compound", "concentration", "Bacteria"]].tolist() == ["B", 20, "E. coli"]
    with pytest.raises(UserError, match="no filled"):
        joined("P", ["A01"], maps / "cellpaint_xlsx")


@pytest.mark.parametrize(
    "second",
    [
        "plate,well,compound,Dose (nM)\nP2,A1,DMSO,\nP2,A2,taxol,10\nP2,A10,taxol,10 µM\n",
        "plate,well,compound,Final conc [M]\nP2,A1,DMSO,NA\nP2,A2,taxol,1e-8\nP2,A10,taxol,1.0E-05\n",
        "plate,well,compound,dose,unit\nP2,A1,DMSO,,\nP2,A2,taxol,10,nM\nP2,A10,taxol,10 µM,nM\n",
    ],
)
def test_maps_in_different_units_give_the_same_doses(write, second):
    first = (
        "plate,well,compound,Compound Concentration (µM)\nP1,A1,DMSO,\nP1,A2,taxol,0.01\nP1,A10,taxol,10\n"
    )
    screen = open_screen(write("wells.csv", WELLS), platemap=[write("a.csv", first), write("b.csv", second)])
    assert column(screen, "concentration") == ["-", 0.01, 10] * 2


def test_a_feature_tables_own_doses_follow_their_header(write):
    table = write("wells.csv", "plate,well,compound,Metadata_dose_nM,area\nP1,A1,DMSO,,1\nP1,A2,taxol,30,2\n")
    assert column(open_screen(table), "concentration") == ["-", 0.03]
