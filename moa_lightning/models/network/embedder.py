"""A fitted classifier, made fast for prediction."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse

from moa_lightning.models.network.batches import Batches
from moa_lightning.models.network.classifier import Classifier
from moa_lightning.models.network.hardware import Hardware
from moa_lightning.models.network.intake import Intake
from moa_lightning.models.network.pixels import turned
from moa_lightning.progress import progress

PIXELS_PER_BATCH = {"cpu": 2**18, "cuda": 2**23, "mps": 2**21}  # on a CPU, activations should fit the cache


class Embedder:
    """BatchNorm is folded into the convolutions, and the weights are cast once."""

    def __init__(self, classifier: Classifier, hardware: Hardware) -> None:
        self.classifier, self.hardware = classifier.eval(), hardware
        backbone: Any = classifier.backbone
        foldable = any(type(layer) is nn.BatchNorm2d for layer in backbone.modules())
        backbone = fuse(backbone) if foldable else deepcopy(backbone)
        self.backbone = backbone.to(hardware.device, hardware.dtype, memory_format=torch.channels_last)

    def batches(self, source: Batches, rows: np.ndarray, intake: Intake) -> Iterator[dict[str, Any]]:
        height, width = intake.recipe.input_size(intake.match.size)
        size = max(PIXELS_PER_BATCH[self.hardware.device.type] // (height * width), 1)
        for batch in progress(source.in_order(rows, size, self.hardware), "Reading cells"):
            moved = {
                key: batch[key].to(self.hardware.device, non_blocking=True) for key in ("crops", "reference")
            }
            yield batch | moved

    @torch.inference_mode()
    def stages(self, images: Tensor) -> list[Tensor]:
        return self.classifier.stages(images.to(self.hardware.dtype), self.backbone)

    @torch.inference_mode()
    def embed(self, images: Tensor, brightness: Tensor, views: int = 1) -> Tensor:
        images = images.to(self.hardware.dtype)
        # An oblong crop keeps its shape only under half turns.
        chosen = range(views) if images.shape[2] == images.shape[3] else [0, 2, 4, 6][:views]
        each = [self.classifier.embed(self.stages(turned(images, view)), brightness) for view in chosen]
        return torch.stack(each).mean(dim=0)

    def __call__(self, source: Batches, rows: np.ndarray, intake: Intake, views: int) -> np.ndarray:
        embeddings, done = np.empty((len(rows), len(self.classifier.control)), np.float32), 0
        for batch in self.batches(source, rows, intake):
            found = self.embed(*intake(batch), views).cpu().numpy()
            embeddings[done : done + len(found)] = found
            done += len(found)
        return embeddings
