"""The part of a network that stays as ImageNet left it: its filters on each channel alone.

Training on a few compounds forgets whatever those do not show. These features forget nothing, so a linear
discriminant on them holds up on a compound that is new.
"""

from typing import Any, Self

import numpy as np
import torch
from sklearn.utils.extmath import randomized_svd
from torch import Tensor, nn

from moa_lightning.models.network.backbone import Backbone
from moa_lightning.models.network.cells import Cells
from moa_lightning.models.network.embedder import Embedder
from moa_lightning.models.network.recipe import Recipe

COMPONENTS = 256
SHRINKAGE = 2.0  # added to every component's variance within classes, where a feature's own variance is 1
REMEMBERED_BYTES = 2**28
CHUNK = 4096  # cells whose full features are held at once


class Probe(nn.Module):
    projection: Tensor  # features × components
    control: Tensor  # the mean of training; only a design without controls needs it
    weight: Tensor
    bias: Tensor

    def __init__(
        self, recipe: Recipe, channels: int, size: tuple[int, int], classes: int, pretrained: bool
    ) -> None:
        super().__init__()
        self.backbone = Backbone(recipe, 1, size, pretrained).requires_grad_(False)
        features = channels * (self.backbone.width + recipe.standardise)
        self.register_buffer("projection", torch.zeros(features, COMPONENTS))
        self.register_buffer("control", torch.zeros(COMPONENTS))
        self.register_buffer("weight", torch.zeros(classes, COMPONENTS))
        self.register_buffer("bias", torch.zeros(classes))

    def fit_projection(self, features: np.ndarray) -> None:
        """Onto the leading principal components of the standardised features."""
        centred = features - features.mean(axis=0)
        scale = feature_scale(centred)
        directions = randomized_svd(
            centred / scale, min(COMPONENTS, *centred.shape), n_iter=2, random_state=0
        )[2]
        self.projection[:, : len(directions)] = torch.from_numpy(directions.T / scale[:, None])

    def fit_discriminant(self, embeddings: np.ndarray, classes: np.ndarray, loudness: float) -> None:
        """Every class counts alike. `loudness` is the spread that the logits are given."""
        members = classes[:, None] == np.arange(len(self.bias))
        shares = members / members.sum(axis=0)
        means = shares.T @ embeddings
        residuals = embeddings - means[classes]
        within = (residuals.T * shares.mean(axis=1)) @ residuals + SHRINKAGE * np.eye(COMPONENTS)
        weight = np.linalg.solve(within, means.T).T
        bias = -(weight * means).sum(axis=1) / 2
        factor = loudness / (logit_spread(embeddings @ weight.T + bias) or 1)
        self.weight[:], self.bias[:] = torch.from_numpy(factor * weight), torch.from_numpy(factor * bias)


class Features(dict[tuple[Any, ...], np.ndarray]):
    """The frozen features of the cells seen so far, up to a size. All folds of a run share them."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def of(self, embedder: Embedder, cells: Cells, rows: np.ndarray) -> np.ndarray:
        crops, setting = cells.crops, (cells.intake.match, embedder.dtype)
        places = zip(crops.plate[rows].tolist(), crops.row[rows].tolist(), cells.reference[rows], strict=True)
        keys = [(setting, crops.digests[plate], row, reference.tobytes()) for plate, row, reference in places]
        new = [number for number, key in enumerate(keys) if key not in self]
        found = embedder(cells, rows[new])
        features = np.empty((len(rows), found.shape[1]), np.float32)
        features[new] = found
        for number, key in enumerate(keys):
            if key in self:
                features[number] = self[key]
        room = max(REMEMBERED_BYTES // (4 * found.shape[1]) - len(self), 0)
        self.update(zip([keys[number] for number in new[:room]], found[:room].copy(), strict=True))
        return features

    def projected(self, probe: Probe, embedder: Embedder, cells: Cells, rows: np.ndarray) -> np.ndarray:
        pieces = np.array_split(rows, len(rows) // CHUNK + 1)
        return np.concatenate([self.of(embedder, cells, own) @ probe.projection.numpy() for own in pieces])


def feature_scale(centred: np.ndarray) -> np.ndarray:
    """Each feature's spread, with a floor so that a filter that hardly fires stays quiet."""
    spread = centred.std(axis=0)
    return spread + (0.05 * spread.mean() or 1)


def logit_spread(logits: np.ndarray) -> float:
    return float((logits - logits.mean(axis=1, keepdims=True)).std())
