"""The known columns, under the names that instruments and people give them."""

import re
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import lru_cache

import pandas as pd

from moa_lightning.screen.values import MOLAR, one_spelling, plain_number, respell, to_doses, with_unit
from moa_lightning.screen.wells import normalise_wells, wells_at

# Spellings as `simple` leaves them. Where a table has two, the earlier one is taken.
_SPELLINGS = {
    "cell_line": "cellline celllinename celllines line celltype",
    "batch": "batch batchid batchname batchnumber",
    "plate": "plate platename assayplatebarcode platebarcode barcode assayplate plateid platenumber plateno",
    "well": "well wellname wellposition welllabel wellid wells welladdress welllocation destinationwell",
    "site": "site field fov fieldid siteid fieldofview fieldindex fieldnumber sitenumber fld",
    "compound": "compound compoundname pertiname drug drugname treatment perturbation cpd cmpd compounds",
    "concentration": "concentration conc dose dosage compoundconcentration mmolesperliter pertdose "
    "finalconcentration finalconc compoundconc drugconcentration drugconc compounddose drugdose",
    "moa": "moa mechanismofaction mechanism modeofaction",
}
KNOWN = {name: spellings.split() for name, spellings in _SPELLINGS.items()}
ROW = ["row", "wellrow", "rowid", "rowname", "platerow"]
COLUMN = ["column", "col", "wellcolumn", "wellcol", "columnid", "colid", "platecolumn"]
REPLICATE = ["replicate", "rep", "repeat", "replicateid", "replicatenumber", "biologicalreplicate"]
DOSE_UNIT = ["concentrationunit", "concentrationunits", "doseunit", "doseunits", "concunit", "unit", "units"]

# Columns that the readers add for themselves.
FILE = "#file"  # the row's table, by its position among all
ROW_NUMBER = "#row"  # where nothing else tells rows apart
NO_CELLS = "#no cells"  # marks a row that stands for an image without any
INTERNAL = (FILE, ROW_NUMBER, NO_CELLS)

PREFIX = re.compile(r"\s*(?:image_)?metadata[_ .]", re.IGNORECASE)
_UNIT = re.compile(r"(?<=[a-z.])[\s_]*[(\[_ ]\s*([uμnmp]?m|[uμnm]g[/_]ml)\s*[)\]]?$")


@lru_cache(maxsize=2**16)
def simple(name: str) -> str:
    """`Image_Metadata_Cell Line` and `cell_line` are both `cellline`; `Dose (µM)` is `dose`."""
    bare = without_prefix(name).casefold()
    if "conc" in bare or "dos" in bare:
        bare = _UNIT.sub("", bare)
    return re.sub(r"[\W_]+", "", bare) or bare


def without_prefix(name: str) -> str:
    return (name[found.end() :] if (found := PREFIX.match(name)) else name).strip() or name


def find(names: Iterable[str], spellings: Iterable[str]) -> str | None:
    """The name that has the first of these spellings."""
    by_spelling = {simple(name): name for name in reversed(list(names))}
    return next((by_spelling[key] for key in map(simple, spellings) if key in by_spelling), None)


def known_names(names: Iterable[str], columns: Mapping[str, str]) -> dict[str, str]:
    """{name in the table: our name}. `columns` is {our name: the user's}, and goes first."""
    free = list(names)
    ours: dict[str, str] = {}
    wanted = [(name, [str(theirs)]) for name, theirs in columns.items()]
    for name, spellings in [*wanted, *((name, [name, *others]) for name, others in KNOWN.items())]:
        found = spellings[0] if spellings[0] in free else find(free, spellings)
        if found is not None and name not in ours.values():
            ours[found] = name
            free.remove(found)
    return ours


def has_wells(names: Iterable[str], columns: Mapping[str, str]) -> bool:
    names = list(names)
    return "well" in known_names(names, columns).values() or bool(find(names, ROW) and find(names, COLUMN))


def new_names(names: Sequence[str], columns: Mapping[str, str], blank: Container[str] = ()) -> dict[str, str]:
    """Our name for every column. Blank ones are the last choice for a known name; `Metadata_` is dropped."""
    filled = known_names([name for name in names if name not in blank], columns)
    empty = known_names([name for name in names if name not in filled], columns)
    renamed = filled | {theirs: ours for theirs, ours in empty.items() if ours not in filled.values()}
    for name in names:
        if name not in renamed:
            bare = without_prefix(name)
            while bare in renamed.values() or bare in KNOWN:
                bare += "_original"
            renamed[name] = bare
    return renamed


def rename_columns(table: pd.DataFrame, names: Mapping[str, str]) -> pd.DataFrame:
    """With `new_names`. A molar unit in the doses' header would be lost, so it goes to their values."""
    table = table.rename(columns=names)
    header = next((theirs for theirs, ours in names.items() if ours == "concentration"), "")
    if (unit := _UNIT.search(header.strip().casefold())) and MOLAR.get(unit[1], 1) != 1:
        table["concentration"] = with_unit(table["concentration"], unit[1])
    return table


def recognise(table: pd.DataFrame, columns: Mapping[str, str], where: str = "The table") -> pd.DataFrame:
    """Rename the known columns and clean their values. `columns` is {our name: the user's}."""
    table = table.rename(columns=str)
    table = rename_columns(table, new_names(list(table), columns, table.columns[table.isna().all()]))
    row, column = find(table, ROW), find(table, COLUMN)
    if "well" in table:
        table["well"] = normalise_wells(respell(table["well"], str.strip))
    if row and column and ("well" not in table or not table["well"].str.match(r"[A-Z]+\d+$").any()):
        table["well"] = wells_at(respell(table[row], plain_number), respell(table[column], plain_number))
    if "site" in table:
        table["site"] = respell(table["site"], plain_number)
    if "concentration" in table:
        _apply_unit_column(table)
        table["concentration"] = to_doses(table["concentration"], where, table.get("compound"))
    for name in table.columns.intersection([*KNOWN, *columns]).drop("concentration", errors="ignore"):
        table[name] = one_spelling(table[name])
    return table


def _apply_unit_column(table: pd.DataFrame) -> None:
    """10 nM and 10 µM are two doses, also where the unit has a column of its own."""
    if name := find(table, DOSE_UNIT):
        units = respell(table[name], str.casefold)
        for unit in (unit for unit in units.dropna().unique() if MOLAR.get(unit, 1) != 1):
            doses, rows = respell(table["concentration"], str.strip), units.isin([unit])
            table["concentration"] = doses.mask(rows, with_unit(doses, unit))
            table[name] = table[name].astype("string").mask(rows, "µM")
