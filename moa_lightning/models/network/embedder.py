"""A backbone, made fast for prediction."""

from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse

from moa_lightning.models.network.backbone import Backbone
from moa_lightning.models.network.cells import Cells
from moa_lightning.models.network.hardware import Hardware
from moa_lightning.models.network.pixels import turned


class Embedder:
    """BatchNorm is folded into the convolutions, and the weights are cast once."""

    def __init__(self, backbone: Backbone, hardware: Hardware, by_channel: bool = False) -> None:
        self.backbone, self.dtype, self.by_channel = deepcopy(backbone).eval(), hardware.dtype, by_channel
        if any(type(layer) is nn.BatchNorm2d for layer in backbone.modules()):
            self.backbone.layers = fuse(self.backbone.layers, inplace=True)
        self.backbone.to(hardware.device, self.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if hardware.compile:
            self.backbone.compile(dynamic=True)

    @torch.inference_mode()
    def embed(self, images: Tensor, brightness: Tensor, views: int = 1) -> Tensor:
        """The mean over views of the pooled stages, then the brightness."""
        cells, _, height, width = images.shape
        images = images.to(self.dtype)
        if self.by_channel:
            images = images.reshape(-1, 1, height, width)
        chosen = range(views) if height == width else [0, 2, 4, 6][:views]  # only half turns keep an oblong
        pooled = torch.stack([self.backbone(turned(images, view)) for view in chosen]).mean(dim=0)
        return torch.cat([pooled.view(cells, -1), brightness], dim=1)

    def __call__(self, cells: Cells, rows: np.ndarray) -> np.ndarray:
        recipe, channels = cells.intake.recipe, len(cells.intake.match.channels)
        copies, done = channels if self.by_channel else 1, 0
        embeddings = np.empty(
            (len(rows), copies * self.backbone.width + channels * recipe.standardise), np.float32
        )
        for images, brightness in cells.images(rows, copies):
            embeddings[done : done + len(images)] = self.embed(images, brightness, recipe.views).cpu()
            done += len(images)
        return embeddings
