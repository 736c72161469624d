"""What a network looks at: channels, and places in a crop."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from moa_lightning.models.network.embedder import Embedder

MAP_SIZE = (32, 32)


@torch.inference_mode()
def channels_and_maps(
    embedder: Embedder, batches: Iterable[tuple[Tensor, Tensor]], logits: np.ndarray, truth: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's importance, and each cell's class activation map for its predicted class.

    Importance is the mean fall in the true class's probability when the channel is made blank.
    """
    classifier, device = embedder.classifier, embedder.hardware.device
    weights = classifier.linear()[1].to(device)
    falls, maps, done = [], [], 0
    for images, brightness in batches:
        rows = slice(done, done := done + len(images))
        known, classes = torch.from_numpy(logits[rows]).to(device), torch.from_numpy(truth[rows]).to(device)
        stages = embedder.stages(images)
        whole = classifier.embed(stages, brightness)
        pooled, start, heat = (
            stages[classifier.first_pooled :],
            0,
            images.new_zeros(len(images), 1, *MAP_SIZE),
        )
        for stage in pooled:
            own = (weights - weights.mean(dim=0))[
                known.argmax(dim=1), start : (start := start + stage.shape[1])
            ]
            heat += functional.interpolate(
                torch.einsum("nchw,nc->nhw", stage.float(), own)[:, None], MAP_SIZE, mode="bilinear"
            )
        maps.append(heat[:, 0].cpu())
        sure = []
        for kept in 1 - torch.eye(images.shape[1], device=device):
            blanked = embedder.embed(images * kept[:, None, None], brightness * kept[: brightness.shape[1]])
            sure.append((known + (blanked - whole) @ weights.T).softmax(dim=1))
        fall = known.softmax(dim=1) - torch.stack(sure)
        falls.append(fall[:, torch.arange(len(images)), classes].cpu())
    return torch.cat(falls, dim=1).mean(dim=1).numpy(), torch.cat(maps).numpy()
