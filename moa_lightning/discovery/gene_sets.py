"""Reading gene sets and aliases."""

import re
from pathlib import Path

import pandas as pd
import pyarrow as pa

from moa_lightning.discovery.lists import column_of, perturbation_names
from moa_lightning.errors import UserError
from moa_lightning.screen.columns import KNOWN
from moa_lightning.screen.design import Design
from moa_lightning.screen.tables import encoding_of, kind, read_table, reading, sheets, split_rows
from moa_lightning.screen.values import one_spelling

SET = ["set", "gene set", "term", "pathway", "gs_name", "class", *KNOWN["moa"], "target"]
WEIGHT = re.compile(r",-?[\d.]+$")  # Enrichr writes TP53,1.0


def read_gene_sets(path: Path | str, design: Design | None = None) -> dict[str, list[str]]:
    """From GMT (`.gmt` or `.txt`, perhaps compressed), or from a table with a row for each member."""
    path = Path(path).expanduser()
    sets = _read_gmt(path) if kind(path) in (".gmt", ".txt") else {}
    if not sets and kind(path) != ".gmt":
        table = read_table(path)
        members, names = column_of(table, perturbation_names(design), path), column_of(table, SET, path)
        pairs = pd.DataFrame({"member": members, "name": names.str.split("|")}).explode(
            "name", ignore_index=True
        )
        pairs = pairs.assign(name=one_spelling(pairs["name"])).dropna()
        sets = {name: list(own) for name, own in pairs.groupby("name", sort=False)["member"]}
    if not sets:
        raise UserError(
            f"gene_sets={path} holds no sets. Each line of a GMT file has a name, a description "
            "and the genes, with tabs between them."
        )
    return sets


def read_aliases(path: Path | str) -> list[list[str]]:
    """Each row's cells, split at commas and bars, are names of one gene. A header does no harm."""
    rows = max(sheets(Path(path).expanduser()).values(), key=len)
    names = [[name for cell in row for name in re.split(r"\s*[,|]\s*", cell) if name] for row in rows]
    if not (names := [own for own in names if len(own) > 1]):
        raise UserError(
            f"aliases={path} should have two or more columns: a gene's old name, and its new one."
        )
    return names


def _read_gmt(path: Path) -> dict[str, list[str]]:
    with reading(path):
        content = pa.input_stream(path).read()
        text = content.decode(encoding_of(content, path)).removeprefix("\ufeff")
        separator = "\t" if "\t" in text else max(";,", key=text.count)  # a spreadsheet may have saved it
        sets: dict[str, list[str]] = {}
        for line in text.splitlines():
            # Line by line, so that a lone quotation mark in a description swallows no other set.
            cells = next(split_rows(line, separator)) if '"' in line else line.split(separator)
            members = [gene for cell in cells[2:] if (gene := cell.strip())]
            if "," in line:
                members = [WEIGHT.sub("", gene) for gene in members]
            if members and not line.startswith("#"):
                sets.setdefault(cells[0].strip(), []).extend(members)
    return sets
