"""Telling the user which columns of a feature table were taken as what."""

import logging
from collections.abc import Mapping, Sequence

from moa_lightning.errors import listing
from moa_lightning.screen.columns import INTERNAL, KNOWN
from moa_lightning.screen.profiles.blocks import Sorter
from moa_lightning.screen.roles import Role

log = logging.getLogger(__name__)


def tell_columns(
    headline: str, sorter: Sorter, renamed: Mapping[str, str], count: str | None, features: Sequence[str]
) -> None:
    """`renamed` is {name in the table: our name} for the metadata; `count` is the column of cell counts."""
    renamed = {theirs: ours for theirs, ours in renamed.items() if theirs not in INTERNAL}
    known = {theirs: ours for theirs, ours in renamed.items() if ours in KNOWN or ours in sorter.columns}
    known |= {count: "n_cells"} if count else {}
    used = {*renamed, *features}
    unused = {name: role for name, role in sorter.seen.items() if name not in used}
    kinds = {
        "Known columns": [
            ours if theirs == ours else f"{ours} from {theirs}" for theirs, ours in known.items()
        ],
        "Other metadata": [theirs for theirs in renamed if theirs not in known],
        "Left out as positions or bookkeeping": [name for name in unused if unused[name] is not Role.OPEN],
        "Left out as blank": [name for name in unused if unused[name] is Role.OPEN],
        "Features": features,
    }
    lines = [
        f"  {kind} ({len(names):,}): {listing(names, 12 if number < 2 else 4)}"
        for number, (kind, names) in enumerate(kinds.items())
        if names
    ]
    log.info("\n".join([headline, *lines]))
    if worded := [name for name in features if sorter.words[name]]:
        log.warning(f"Text among the numbers of {listing(worded, 6)} was read as missing.")
