"""The `data.*` keys, as arguments for `open_screen` and `iter_plates`."""

from glob import iglob
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from moa_lightning.cli.output import plain
from moa_lightning.errors import UserError, not_among
from moa_lightning.screen.design import Design


def as_tuple(value: Any) -> tuple[str, ...]:
    """A key that takes nothing, one name or a list of them."""
    if value is None:
        return ()
    return (str(value),) if isinstance(value, str | int | float) else tuple(map(str, value))


def data_arguments(data: DictConfig) -> dict[str, Any]:
    if not isinstance(data.control_as_class, bool):
        raise UserError(f"data.control_as_class={data.control_as_class} should be true or false.")
    design = Design(
        label=data.label,
        perturbation=data.perturbation,
        reagent=data.reagent,
        control=as_tuple(data.control),
        positive=as_tuple(data.positive),
        control_as_class=data.control_as_class,
    )
    path, platemap = list(as_tuple(data.path)), as_tuple(data.platemap)
    if data.example is not None:
        from moa_lightning.screen.examples import fetch_example

        if path:
            raise UserError(f"Give data={data.example} or data.path=, not both.")
        table, its_map = map(str, fetch_example(data.example))
        path, platemap = [table], platemap or (its_map,)
    return {
        "path": path,
        "design": design,
        "platemap": platemap,
        "exclude": data.exclude,
        "columns": {name: theirs for name, theirs in plain(data.columns).items() if theirs is not None},
    }


def check_files(data: dict[str, Any], others: dict[str, Any]) -> None:
    """A missing file is told at once, before any slow import. `others` has further paths, by key."""
    named = {f"data.{key}": data[key] for key in ("path", "platemap", "exclude")} | others
    for key, paths in named.items():
        for path in map(Path, as_tuple(paths if not isinstance(paths, Path) else str(paths))):
            path = path.expanduser()
            if not path.exists() and not any(iglob(str(path), recursive=True)):  # noqa: PTH207
                near = sorted(found.name for found in path.parent.glob("[!.]*"))
                raise not_among(key, path, f"in {path.parent.absolute()}", near)
