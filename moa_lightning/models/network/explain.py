"""What the trained part of a network looks at: channels, and places in a crop."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from moa_lightning.models.network.embedder import Embedder

MAP_SIZE = (32, 32)


@torch.inference_mode()
def channels_and_maps(
    embedder: Embedder,
    weights: Tensor,
    batches: Iterable[tuple[Tensor, Tensor]],
    logits: np.ndarray,
    truth: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's importance, and each cell's class activation map for its predicted class.

    Importance is the mean fall in the true class's probability when the channel is made blank.
    """
    backbone, falls, maps, done = embedder.backbone, [], [], 0
    for images, brightness in batches:
        rows, weights = slice(done, done := done + len(images)), weights.to(images.device)
        known = torch.from_numpy(logits[rows]).to(images.device)
        stages = backbone.stages(images.to(embedder.dtype))
        contrast = (weights - weights.mean(dim=0))[known.argmax(dim=1)]
        maps.append(_activation(stages[backbone.first_pooled :], contrast).cpu())

        whole, without = torch.cat([backbone.pooled(stages), brightness], dim=1), []
        for kept in 1 - torch.eye(images.shape[1], device=images.device):
            blanked = embedder.embed(images * kept[:, None, None], brightness * kept[: brightness.shape[1]])
            without.append((known + (blanked - whole) @ weights.T).softmax(dim=1))
        fall = (known.softmax(dim=1) - torch.stack(without)).cpu().numpy()
        falls.append(fall[:, np.arange(len(images)), truth[rows]])
    return np.concatenate(falls, axis=1).mean(axis=1), torch.cat(maps).numpy()


def _activation(stages: list[Tensor], weights: Tensor) -> Tensor:
    widths = [stage.shape[1] for stage in stages]
    heats = [
        functional.interpolate(
            torch.einsum("nchw,nc->nhw", stage.float(), own)[:, None], MAP_SIZE, mode="bilinear"
        )
        for stage, own in zip(stages, weights[:, : sum(widths)].split(widths, dim=1), strict=True)
    ]
    return torch.cat(heats, dim=1).sum(dim=1)
