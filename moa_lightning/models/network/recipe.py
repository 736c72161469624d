"""What a network's YAML file holds."""

import math
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self, get_args, get_type_hints

from moa_lightning.errors import UserError, not_among

LARGEST_INPUT = 224


@dataclass(frozen=True)
class Augment:
    rotate: Literal["none", "right_angles", "any"] = "none"
    flip: bool = False
    scale: float = 0.0  # SD of the logarithm of the zoom
    shift: float = 0.0  # SD, as a share of the crop's width
    gain: float = 0.0  # SD of the logarithm of each channel's brightness
    albumentations: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class Recipe:
    name: str
    backbone: str
    pretrained: bool
    stages: int | None
    pool_stages: bool
    probe: float
    size: int | str
    use_controls: bool
    standardise: bool
    balance: Literal["each_epoch", "once", "none"]
    skip_inactive: bool
    batch_size: int
    learning_rate: float
    weight_decay: float
    schedule: Literal["one_cycle", "constant"]
    label_smoothing: float
    epochs: int | None
    budget: int
    views: Literal[1, 2, 4, 8]
    pooling: Literal["mean", "vote"]
    augment: Augment

    @classmethod
    def from_config(cls, settings: dict[str, Any]) -> Self:
        augment = _checked(Augment, settings.get("augment", {}), "augment")
        recipe = _checked(cls, settings | {"augment": augment}, "model")
        if recipe.size not in ("auto", "paper") and not (isinstance(recipe.size, int) and recipe.size >= 32):
            raise UserError(f"model.size={recipe.size} should be auto, paper or 32 pixels or more.")
        for name, least in [("batch_size", 2), ("stages", 1), ("epochs", 1)]:
            if (value := getattr(recipe, name)) is not None and value < least:
                raise UserError(f"model.{name}={value} should be {least} or more.")
        return recipe

    def input_size(self, stored: tuple[int, int]) -> tuple[int, int]:
        """ImageNet's filters find more in a small crop once it is enlarged."""
        if self.size == "paper":
            return (244, 244) if stored == (300, 300) else stored
        longest = max(stored)
        wanted = 16 * round(min(max(longest, min(1.5 * longest, 128), 32), LARGEST_INPUT) / 16)
        zoom = (wanted if self.size == "auto" else int(self.size)) / longest
        return round(stored[0] * zoom), round(stored[1] * zoom)

    def epochs_for(self, cells_per_epoch: int) -> int:
        return self.epochs or min(max(math.ceil(self.budget / cells_per_epoch), 4), 40)


def _checked(kind: type, settings: dict[str, Any], section: str) -> Any:
    hints = get_type_hints(kind)
    for key, value in settings.items():
        if key not in hints:
            raise not_among("setting", key, f"one of {section}", [setting.name for setting in fields(kind)])
        if str(hints[key]).startswith("typing.Literal"):
            if value not in get_args(hints[key]):
                raise not_among(f"{section}.{key}", value, "a choice of that setting", get_args(hints[key]))
        elif key != "albumentations" and (
            not isinstance(value, int | float if hints[key] is float else hints[key])
            or (isinstance(value, int | float) and value < 0)
        ):
            wanted = getattr(hints[key], "__name__", hints[key])
            raise UserError(f"{section}.{key}={value} should be of type {wanted}, and not negative.")
    return kind(**settings)
