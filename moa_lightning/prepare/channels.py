"""Which of the source's channels are kept, and under what names."""

import logging
import re
from collections.abc import Mapping, Sequence

from moa_lightning.errors import UserError, listing, not_among
from moa_lightning.screen.store import check_channels

log = logging.getLogger(__name__)

# The names in the source's order, or each name with its number (from 1) or its name in the source.
Channels = Sequence[str] | Mapping[str, int | str] | None

DNA_STAIN = re.compile(r"dna|dapi|hoechst|draq ?5|nucle(?:i|us)", re.IGNORECASE)


def choose_channels(asked: Channels, found: Mapping[int, str]) -> dict[str, int]:
    """Each kept channel's name and its number in the source. `found` has the source's numbers and names."""
    if asked is None:
        chosen = [(name, number) for number, name in found.items()]
    elif isinstance(asked, Mapping):
        chosen = [(str(name), _number(name, source, found)) for name, source in asked.items()]
    elif all(str(name).casefold() in map(str.casefold, found.values()) for name in asked):
        chosen = [(str(name), _number(name, name, found)) for name in asked]
    elif len(asked) == len(found):
        chosen = list(zip(map(str, asked), found, strict=True))
    else:
        raise UserError(
            f"channels= names {len(asked)} channels, but the images have {len(found)} ({describe(found)}). "
            "Name them all, or choose some as in 'channels={DNA:1,actin:3}'."
        )
    check_channels([name for name, _ in chosen])
    numbers = [number for _, number in chosen]
    if twice := {number for number in numbers if numbers.count(number) > 1}:
        raise UserError(
            f"channels= names channel {listing(twice)} twice. The images have: {describe(found)}."
        )
    _check_stain(dict(chosen), found, by_order=not isinstance(asked, Mapping))
    return dict(chosen)


def _check_stain(chosen: dict[str, int], found: Mapping[int, str], by_order: bool) -> None:
    """Where the source names its DNA stain, the user's DNA had better be that channel."""
    stained = {number: name for number, name in found.items() if DNA_STAIN.search(name)}
    for name, number in chosen.items():
        if stained and DNA_STAIN.fullmatch(name) and number not in stained:
            taken = describe({number: found[number]})
            said = f"channels= takes {taken} for {name}, but the files call {describe(stained)} a DNA stain."
            if by_order:
                raise UserError(
                    f"{said} Give each channel's number, as in 'channels={{{name}:{min(stained)}}}'."
                )
            log.warning(said)


def in_order_of(chosen: dict[str, int], names: Sequence[str], other: str) -> dict[str, int]:
    """The channels called `names`, in that order: they are matched by name, never by position."""
    by_case = {name.casefold(): number for name, number in chosen.items()}
    if missing := [name for name in names if name.casefold() not in by_case]:
        example = ",".join(f"{name}:N" for name in names)
        raise UserError(
            f"{other} has the channels {listing(names)}, but these images have no {listing(missing)} "
            f"(they have {listing(chosen)}). Give each one's number: 'channels={{{example}}}'."
        )
    return {name: by_case[name.casefold()] for name in names}


def nuclear_channel(nuclei: str, names: Sequence[str], in_source: Sequence[str] = ()) -> str | None:
    """The channel that `nuclei=` names. `DNA` also finds a DNA stain by its name here or in the source."""
    pairs = list(zip(names, in_source or names, strict=True))
    for side in (0, 1):
        if same := [pair[0] for pair in pairs if pair[side].casefold() == nuclei.casefold()]:
            return same[0]
    if nuclei != "DNA":
        raise not_among("nuclei", nuclei, "one of the channels kept", names)
    stained = [name for name, theirs in pairs if DNA_STAIN.search(f"{name} {theirs}")]
    return stained[0] if len(stained) == 1 else None


def describe(found: Mapping[int, str]) -> str:
    return listing(
        number if name == unnamed(number) else f"{number} ({name})" for number, name in found.items()
    )


def unnamed(number: int) -> str:
    return f"ch{number}"


def _number(name: str, source: int | str, found: Mapping[int, str]) -> int:
    """By number, by name, or by a part of only one name: DAPI for `UV - DAPI`."""
    text = str(source).strip().casefold()
    if text.isdecimal() and int(text) in found:
        return int(text)
    whole = [number for number, known in found.items() if known.casefold() == text]
    part = [number for number, known in found.items() if text in known.casefold() and not text.isdecimal()]
    if len(whole or part) != 1:
        raise UserError(
            f"channels= gives {name}:{source}, which is not one channel of the images. "
            f"Counted from 1, they are: {describe(found)}."
        )
    return (whole or part)[0]
