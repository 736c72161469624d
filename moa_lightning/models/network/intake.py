"""The way from a batch of stored crops into the classifier."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from moa_lightning.models.network.augment import gains, warped
from moa_lightning.models.network.pixels import Match, resized, standardised
from moa_lightning.models.network.recipe import Recipe


@dataclass(frozen=True)
class Intake:
    """Stored crops to images and brightness, as the classifier takes them."""

    recipe: Recipe
    match: Match

    @property
    def size(self) -> tuple[int, int]:
        return self.recipe.input_size(self.match.size)

    def __call__(self, batch: dict[str, Any]) -> tuple[Tensor, Tensor]:
        """A batch with a seed is augmented."""
        crops, recipe = batch["crops"], self.recipe
        with torch.autocast(crops.device.type, enabled=False):
            pixels, size = self.match(crops), self.size
            random = torch.Generator().manual_seed(batch["seed"])
            gain = gains(len(pixels), pixels.shape[1], recipe.augment, random) * bool(batch["seed"])
            gain = gain.to(pixels.device, non_blocking=True)
            if recipe.standardise:
                pixels, brightness = standardised(pixels, batch["reference"], gain)
            else:
                full = 1 if crops.is_floating_point() else torch.iinfo(crops.dtype).max
                pixels, brightness = pixels * (gain.exp() / full)[:, :, None, None], gain[:, :0]
            images = warped(pixels, size, recipe.augment, random) if batch["seed"] else resized(pixels, size)
        return images, brightness
