"""Mistakes that the user can mend. Commands print them on one line, with no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """Says what is wrong, where, and what to do."""


def listing(names: Iterable[object], most: int = 30) -> str:
    """`a, b, c and 4 more`."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest or "none"


def not_among(key: str, value: object, what: str, choices: Iterable[object]) -> UserError:
    """`holdout=KPL5 is not a cell line in screen.zarr. It has: ... Did you mean KPL4?`"""
    by_case = {str(choice).casefold(): str(choice) for choice in choices}
    close = get_close_matches(str(value).casefold(), by_case, n=1)
    hint = f" Did you mean {by_case[close[0]]}?" if close else ""
    return UserError(f"{key}={value} is not {what}. It has: {listing(sorted(by_case.values()))}.{hint}")
