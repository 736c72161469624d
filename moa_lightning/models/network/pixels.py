"""From stored crops to a network's input. All of it runs in batches, on the device."""

import logging
from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional

from moa_lightning.errors import UserError, listing
from moa_lightning.screen.crops import Geometry

log = logging.getLogger(__name__)

BRIGHTNESS_LIMIT = 3.0  # in natural logarithms, either side of the controls


@dataclass(frozen=True)
class Match:
    """How a store's crops become like those that a model was trained on."""

    channels: tuple[int, ...]
    window: tuple[int, int]  # the store's pixels that cover a training crop
    size: tuple[int, int]

    @classmethod
    def between(cls, store: Geometry, model: Geometry, where: str) -> "Match":
        names = [name.casefold() for name in store.channels]
        if missing := [name for name in model.channels if name.casefold() not in names]:
            raise UserError(
                f"The model needs the channels {listing(model.channels)}, but {where} lacks "
                f"{listing(missing)}. It has: {listing(store.channels)}. Name them alike in moa-prepare."
            )
        window = store.size
        if store.pixel_size and model.pixel_size:
            height, width = (max(round(side * model.pixel_size / store.pixel_size), 1) for side in model.size)
            window = (height, width)
            if window[0] >= 2 * store.size[0] or window[1] >= 2 * store.size[1]:
                raise UserError(
                    f"The crops of {where} are {store.size[1] * store.pixel_size:.0f} µm wide, and the "
                    f"model's {model.size[1] * model.pixel_size:.0f} µm. Prepare them again with like=RUN."
                )
        return cls(tuple(names.index(name.casefold()) for name in model.channels), window, model.size)

    def __call__(self, crops: Tensor) -> Tensor:
        pixels = crops.float().nan_to_num(0, 0, 0) if crops.is_floating_point() else crops.float()
        if self.channels != tuple(range(pixels.shape[1])):
            pixels = pixels[:, list(self.channels)]
        if self.window != pixels.shape[2:]:
            down, across = (wanted - held for wanted, held in zip(self.window, pixels.shape[2:], strict=True))
            sides = [across // 2, across - across // 2, down // 2, down - down // 2]
            pixels = functional.pad(pixels, [min(side, 0) for side in sides])  # cuts
            pixels = functional.pad(pixels, [max(side, 0) for side in sides], mode="reflect")
        if crops.dtype.is_signed:  # a background may have been subtracted
            pixels = pixels - pixels.amin((2, 3), keepdim=True).clamp(max=0)
        return resized(pixels, self.size)


def resized(pixels: Tensor, size: tuple[int, int]) -> Tensor:
    if pixels.shape[2:] == size:
        return pixels
    return functional.interpolate(pixels, size, mode="bilinear", antialias=size[0] < pixels.shape[2])


def brightness(pixels: Tensor) -> Tensor:
    """Cells × channels: the logarithm of the mean."""
    return pixels.mean((2, 3)).clamp(min=1e-9).log()


def standardised(pixels: Tensor, reference: Tensor, gain: Tensor | float = 0.0) -> tuple[Tensor, Tensor]:
    """Square roots of pixels relative to the plate's controls, and each channel's relative brightness.

    `reference` is cells × (channels + 1): the controls' brightness, then how far it is trusted, from 0 to 1.
    Where it is not trusted a crop is scaled by its own mean. Either way, a plate's gain cancels exactly.
    """
    own = brightness(pixels)
    relative = ((own - reference[:, :-1]) * reference[:, -1:]).clamp(
        -BRIGHTNESS_LIMIT, BRIGHTNESS_LIMIT
    ) + gain
    scaled = pixels * (relative - own).exp()[:, :, None, None]
    return scaled.sqrt_().sub_(1).mul_(3), relative


def turned(pixels: Tensor, view: int) -> Tensor:
    """One of the eight symmetries of a square; each run of 2 or 4 is spread over turns and flips."""
    return (pixels.flip(3) if view % 2 != view // 4 else pixels).rot90(view % 4, (2, 3))
