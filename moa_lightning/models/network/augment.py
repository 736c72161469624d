"""Random geometry for a whole batch in one resampling, on the device."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from moa_lightning.models.network.pixels import resized
from moa_lightning.models.network.recipe import Augment


def gains(cells: int, channels: int, augment: Augment, random: torch.Generator) -> Tensor:
    """Logarithms, cells × channels."""
    return augment.gain * torch.randn(cells, channels, generator=random)


def warped(pixels: Tensor, size: tuple[int, int], augment: Augment, random: torch.Generator) -> Tensor:
    """Each crop turned, flipped, zoomed and shifted in its own way, at the network's input size."""
    n = len(pixels)
    turns = torch.rand(n, generator=random) * 4 * (augment.rotate != "none")
    angle = (turns.floor() if augment.rotate == "right_angles" else turns) * math.pi / 2
    zoom = (augment.scale * torch.randn(n, generator=random)).exp()
    mirror = 1 - 2 * augment.flip * torch.randint(2, (n,), generator=random)
    across, down = 2 * augment.shift * torch.randn(2, n, generator=random)
    cos, sin, aspect = zoom * angle.cos(), zoom * angle.sin(), size[0] / size[1]
    matrices = torch.stack([cos * mirror, -sin * aspect, across, sin * mirror / aspect, cos, down], dim=1)
    if size[0] < pixels.shape[2]:  # sampling alone would alias
        pixels = resized(pixels, size)
    on_device = matrices.view(n, 2, 3).to(pixels.device, non_blocking=True)
    grid = functional.affine_grid(on_device, [n, 1, *size], align_corners=False)
    return functional.grid_sample(pixels, grid, padding_mode="reflection", align_corners=False)
