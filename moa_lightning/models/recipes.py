"""Models by name, from their YAML files."""

from typing import Any

import yaml

from moa_lightning.errors import not_among
from moa_lightning.files import CONF
from moa_lightning.models.interface import Model
from moa_lightning.models.saving import model_class


def make_model(name: str = "resnet18", **settings: Any) -> Model:
    """An untrained model. `settings` replace those of its file; a network's `augment` may be a name."""
    recipe = _read("model", name) | settings
    if recipe["kind"] == "network":
        augment = recipe.get("augment", "default")
        recipe["augment"] = _read("augment", augment) if isinstance(augment, str) else augment
    return build_model(recipe)


def build_model(recipe: dict[str, Any]) -> Model:
    settings = dict(recipe)
    return model_class(settings.pop("kind")).from_config(settings)


def _read(group: str, name: str) -> dict[str, Any]:
    files = {path.stem: path for path in (CONF / group).glob("*.yaml")}
    if name not in files:
        raise not_among(group, name, f"a choice of {group}", files)
    own, inherited = yaml.safe_load(files[name].read_bytes()), {}
    for line in own.pop("defaults", []):
        if isinstance(line, dict):
            inherited["augment"] = next(iter(line.values()))
        elif line != "_self_":
            inherited |= _read(group, line)
    return inherited | own
