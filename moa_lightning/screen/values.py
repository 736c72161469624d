"""Text, numbers and doses, as people and spreadsheets write them."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from unicodedata import normalize

import numpy as np
import pandas as pd

from moa_lightning.errors import UserError, listing

_NO_NUMBER = "na|n/a|nan|-nan|null|none|nd|n.d.|n.a.|-|--|–|—|.|?|<na>|\\n|∞|-∞|inf|-inf|infinity|-infinity"
_EXCEL_ERRORS = "#n/a|#div/0!|#value!|#num!|#name?|#ref!|#null!|#nv"
NO_NUMBER = frozenset(["", *_NO_NUMBER.split("|"), *_EXCEL_ERRORS.split("|")])

# In micromoles a litre. Keys are case-folded, which turns the micro sign into a Greek mu.
MOLAR = {"m": 1e6, "mm": 1e3, "um": 1.0, "μm": 1.0, "nm": 1e-3, "pm": 1e-6}

_DIGITS = re.compile(r"[+-]?\d*([.,])\d+(?:[eE][+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,'’\s])\d{3}(?:\1\d{3})*(?:(?!\1)([.,])\d+)?")
_QUANTITY = re.compile(r"([+-]?[\d.,]+(?:[eE][+-]?\d+)?)\s*((?:[^\W\d_]|%).*)?")
_BARE = re.compile(r"[\W\d]*\d(?:[eE][+-]?\d+)?")


def decimal_mark(texts: Iterable[str]) -> str | None:
    """The mark that most of these numbers use, or None if none settles it: 1,234 could be either."""
    marks: Counter[str] = Counter()
    for text in map(str.strip, texts):
        if found := _GROUPED.fullmatch(text) or _DIGITS.fullmatch(text):
            marks.update(found.groups()[-1] or "")
    return marks.most_common(1)[0][0] if marks else None


def to_number(text: str, decimal: str | None, where: str) -> float | None:
    """NaN for the usual ways to write that there is no number; None for other text."""
    text = normalize("NFKC", text).strip().replace("−", "-")
    if text.casefold() in NO_NUMBER:
        return np.nan
    if grouped := _GROUPED.fullmatch(text):
        mark = grouped[1]
        lone = not grouped[2] and text.count(mark) == 1
        if lone and mark == "," and decimal is None:
            raise UserError(
                f"{where} has {text}, where the comma may mark decimals or thousands. "
                "Save the table with decimal points and no thousands separators."
            )
        if not (lone and mark == (decimal or ".")):
            text = text.replace(mark, "")
    try:
        return None if "_" in text else float(text.replace(",", "."))  # float() would read 1_2 as 12
    except ValueError:
        return None


def to_doses(column: pd.Series, where: str, compounds: pd.Series | None = None) -> pd.Series:
    """Numbers as they are; with molar units, in µM. One compound cannot have units of two kinds."""
    if pd.api.types.is_numeric_dtype(column):
        return column.astype(float)
    codes, texts = pd.factorize(respell(column, lambda text: normalize("NFKC", text)))
    parts = [found.groups("") if (found := _QUANTITY.fullmatch(text)) else (text, "") for text in texts]
    decimal = decimal_mark(number for number, _ in parts)
    doses, units = [], []
    for text, (number, unit) in zip(texts, parts, strict=True):
        if (dose := to_number(number, decimal, where)) is None:
            raise UserError(
                f"{where} has the concentration {text}, which is not a number. Correct it, or name the "
                "right column with data.columns.concentration=."
            )
        doses.append(float(f"{dose * MOLAR.get(unit.casefold(), 1):.12g}"))  # 100 nM equals 0.1 µM
        units.append("µM" if unit.casefold() in MOLAR else unit.casefold() or None)
    if len({*units} - {None}) > 1:
        groups = (
            np.zeros(len(codes)) if compounds is None else respell(compounds, folded).fillna("").to_numpy()
        )
        for _, used in pd.Series(np.array([*units, None])[codes]).dropna().groupby(pd.Series(groups)):
            if used.nunique() > 1:
                raise UserError(f"{where} mixes concentrations in {listing(used.unique())}. Use one unit.")
    return pd.Series(np.array([*doses, np.nan])[codes], column.index)


def with_unit(doses: pd.Series, unit: str) -> pd.Series:
    """As text, with this unit after each number that has none."""
    return respell(doses, lambda text: f"{text} {unit}" if _BARE.fullmatch(text) else text)


def respell(column: pd.Series, spell: Callable[[str], str]) -> pd.Series:
    """Apply `spell` once to each distinct value, as text. What comes back empty is missing."""
    codes, values = pd.factorize(column)
    texts = pd.array([spell(as_text(value)) or None for value in values.tolist()], dtype="string")
    return pd.Series(texts.take(codes, allow_fill=True), column.index, name=column.name)


def as_text(value: object) -> str:
    """Spreadsheets and Parquet files hold plate 12 as 12.0."""
    if isinstance(value, str):
        return normalize("NFC", value.replace("\0", "").strip())  # macOS writes ü as two characters
    if value is None or value != value:
        return ""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value).strip()


def folded(text: str) -> str:
    """The same for spellings that differ only in case, or in the width of their letters."""
    return normalize("NFKC", text).casefold()


def one_spelling(column: pd.Series) -> pd.Series:
    """Values that differ only in case or outer spaces take their most common spelling."""
    column = respell(column, str.strip)
    codes, texts = pd.factorize(column)
    if len({*map(folded, texts.tolist())}) == len(texts):
        return column
    counts = np.bincount(codes[codes >= 0])
    ranked = sorted(zip(-counts, texts, strict=True), reverse=True)
    usual = {folded(text): text for _, text in ranked}
    return respell(column, lambda text: usual[folded(text)])


def plain_number(text: str) -> str:
    """`003` and `3` are one site."""
    return re.sub(r"^0*(\d+)(?:\.0+)?$", r"\1", text)
