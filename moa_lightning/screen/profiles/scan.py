"""Rows of plain numbers, straight from text to a float32 matrix.

General CSV readers first cut the text into cells and then convert each column. One compiled pass that takes
eight digits at a time is some three times faster, and makes no objects for a table's thousands of columns.
It gives up at anything unusual, and the caller turns to Arrow.
"""

import numpy as np
import pyarrow as pa
from numba import njit
from numba.cpython.unsafe.numbers import trailing_zeros

SKIP = -1  # a column's slot; features have 0, 1, 2... and text has -2, -3, -4...

_POWERS = 10.0 ** np.arange(309)
_LF, _CR, _QUOTE, _PLUS, _MINUS, _ZERO, _E = b'\n\r"+-0e'
_NOT_FINITE = np.array([int.from_bytes(word, "big") for word in (b"", b"na", b"nan", b"inf")])
_u = np.uint64


def scan(
    lines: bytes, separator: str, decimal: str, slots: np.ndarray
) -> tuple[np.ndarray, list[pa.Array]] | None:
    """Rows × features, and the text columns."""
    text = np.frombuffer(b"".join([lines, b"\n" * 9]), np.uint8)  # the last word has to be readable
    words = np.ndarray(len(text) - 7, "<u8", text, strides=(1,))
    most = len(lines) // len(slots) + 2
    values = np.empty((most, (slots >= 0).sum()), np.float32)
    spans = np.empty(((slots < SKIP).sum(), most, 2), np.int32)
    n_rows = _scan(text, words, ord(separator), ord(decimal), slots, values, spans)
    if n_rows < 0:
        return None
    columns = [
        pa.StringArray.from_buffers(n_rows, *map(pa.py_buffer, _gather(text, one[:n_rows]))) for one in spans
    ]
    try:
        for column in columns:
            column.validate(full=True)
    except pa.ArrowInvalid:
        return None
    return values[:n_rows].copy(), columns


@njit(cache=True, nogil=True, error_model="numpy")
def _scan(
    text: np.ndarray,
    words: np.ndarray,
    separator: int,
    decimal: int,
    slots: np.ndarray,
    values: np.ndarray,
    spans: np.ndarray,
) -> int:
    """The number of rows, or -1. Unsigned indices spare the checks for negative ones."""
    at, row = 0, 0
    while at < len(text):
        if text[_u(at)] == _LF or text[_u(at)] == _CR:
            at += 1
            continue
        for column in range(len(slots)):
            slot = slots[column]
            if slot >= 0:
                sign = 1.0 - 2.0 * (text[_u(at)] == _MINUS)
                at += text[_u(at)] == _MINUS
                start, power, value = at, 0, 0.0
                while _u(text[_u(at)] - _ZERO) < _u(10):
                    value = value * 10 + (text[_u(at)] - _ZERO)
                    at += 1
                if at == start and text[_u(at)] != decimal:
                    word = 0
                    while text[_u(at)] >= ord("A") and text[_u(at)] != separator and at < start + 4:
                        word, at = word << 8 | text[_u(at)] | 32, at + 1
                    if word not in _NOT_FINITE:
                        return -1
                    value = np.nan
                elif text[_u(at)] == decimal:
                    at += 1
                    count, digits = _leading_digits(words[_u(at)])
                    while count == 8:  # a step of 8, not of `count`, lets the processor read ahead
                        value, power, at = value * 1e8 + digits, power - 8, at + 8
                        count, digits = _leading_digits(words[_u(at)])
                    value, power, at = value * _POWERS[_u(count)] + digits, power - count, at + count
                    if at == start + 1:
                        return -1
                if text[_u(at)] | 32 == _E:
                    negative = text[_u(at + 1)] == _MINUS
                    at += 1 + (negative or text[_u(at + 1)] == _PLUS)
                    count, digits = _leading_digits(words[_u(at)])
                    if not count:
                        return -1
                    power, at = power + (-digits if negative else digits), at + count
                if abs(power) >= len(_POWERS):
                    return -1
                scaled = value / _POWERS[_u(-power)] if power <= 0 else value * _POWERS[_u(power)]
                values[_u(row), _u(slot)] = sign * scaled
            else:
                quoted = text[_u(at)] == _QUOTE
                start = at = at + quoted
                last = _QUOTE if quoted else separator
                while text[_u(at)] != last and text[_u(at)] != _LF and text[_u(at)] != _CR:
                    at += 1
                if quoted and text[_u(at)] != _QUOTE:
                    return -1
                if slot != SKIP:
                    spans[SKIP - 1 - slot, row, 0], spans[SKIP - 1 - slot, row, 1] = start, at
                at += quoted
            if column < len(slots) - 1:
                if text[_u(at)] != separator:
                    return -1
            elif text[_u(at)] != _LF and text[_u(at)] != _CR:
                return -1
            at += 1
        row += 1
    return row


@njit(cache=True, inline="always")
def _leading_digits(word: np.uint64) -> tuple[int, int]:
    """How many of these eight characters are digits before the first that is not, and their value."""
    digits = word - _u(0x3030303030303030)
    others = (digits | (word + _u(0x4646464646464646))) & _u(0x8080808080808080)
    count = np.int64(trailing_zeros(others)) >> 3  # type: ignore[call-arg]
    digits = digits << _u(64 - 8 * count) if count else _u(0)
    digits = (digits * _u(10) + (digits >> _u(8))) & _u(0x00FF00FF00FF00FF)  # in pairs
    digits = (digits * _u(100) + (digits >> _u(16))) & _u(0x0000FFFF0000FFFF)  # in fours
    return count, np.int64((digits * _u(10_000) + (digits >> _u(32))) & _u(0xFFFFFFFF))  # type: ignore[return-value]


@njit(cache=True, nogil=True)
def _gather(text: np.ndarray, spans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Arrow's layout for strings: offsets, and the characters."""
    offsets = np.zeros(len(spans) + 1, np.int32)
    for row in range(len(spans)):
        offsets[row + 1] = offsets[row] + spans[row, 1] - spans[row, 0]
    characters = np.empty(offsets[-1], np.uint8)
    for row in range(len(spans)):
        for step in range(spans[row, 1] - spans[row, 0]):
            characters[offsets[row] + step] = text[spans[row, 0] + step]
    return offsets, characters
