"""The console, and progress bars on it."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import track

Item = TypeVar("Item")

# Users' names are text: `[bold]` in a compound's name is not markup.
console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


def progress(items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """A bar on a terminal; nothing in a log file."""
    yield from track(
        items, description, total=total, console=console, transient=True, disable=not console.is_terminal
    )
