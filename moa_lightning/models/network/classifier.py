"""The part of a network that learns: a backbone on all channels, and a linear classifier."""

from typing import Self

import torch
from torch import Tensor, nn

from moa_lightning.errors import UserError
from moa_lightning.models.network.backbone import Backbone
from moa_lightning.models.network.recipe import Recipe

BatchNorm = nn.modules.batchnorm._BatchNorm


class Classifier(nn.Module):
    control: Tensor  # the mean embedding of the control cells of training

    def __init__(
        self, recipe: Recipe, channels: int, size: tuple[int, int], classes: int, pretrained: bool
    ) -> None:
        super().__init__()
        self.backbone = Backbone(recipe, channels, size, pretrained)
        width = self.backbone.width + channels * recipe.standardise
        # Stages differ in scale, and the classifier should not prefer the loudest.
        self.scale = nn.BatchNorm1d(width, affine=False) if recipe.pool_stages else nn.Identity()
        self.head = nn.Linear(width, classes)
        if recipe.pool_stages:
            nn.init.zeros_(self.head.weight)
        self.register_buffer("control", torch.zeros(width))
        self.frozen: list[nn.Module] = []

    def forward(self, images: Tensor, brightness: Tensor) -> Tensor:
        embeddings = torch.cat([self.backbone(images), brightness], dim=1)
        with torch.autocast(embeddings.device.type, enabled=False):
            return self.head(self.scale(embeddings))

    def linear(self) -> tuple[Tensor, Tensor, Tensor]:
        """The embedding's spread, and the weights and bias that take an embedding to logits."""
        if not isinstance(self.scale, BatchNorm):
            return torch.ones_like(self.control), self.head.weight, self.head.bias
        spread = (self.get_buffer("scale.running_var") + self.scale.eps).sqrt()
        weight = self.head.weight / spread
        return spread, weight, self.head.bias - weight @ self.get_buffer("scale.running_mean")

    @torch.no_grad()
    def move_origin(self, control: Tensor) -> None:
        """From now on, cells around this embedding are classified as those around `self.control` were."""
        if isinstance(self.scale, BatchNorm):
            self.get_buffer("scale.running_mean").add_(control - self.control)
        else:
            self.head.bias.sub_(self.head.weight @ (control - self.control))
        self.control.copy_(control)

    def freeze(self, learning_stages: int, example: Tensor) -> None:
        """Fix all that comes before the last stages: no gradient, and no drift in BatchNorm's statistics."""
        if not 0 <= learning_stages <= self.backbone.n_stages:
            raise UserError(
                f"transfer.stages={learning_stages} should be from 0 to {self.backbone.n_stages}."
            )
        self.requires_grad_().eval()
        self.frozen = [self.scale]
        if learning_stages == self.backbone.n_stages:
            return
        # Whatever the architecture, the frozen part is what the last frozen stage's output depends on.
        weights = list(self.backbone.parameters())
        output = self.backbone.stages(example)[-learning_stages - 1].sum()
        for weight, gradient in zip(
            weights, torch.autograd.grad(output, weights, allow_unused=True), strict=True
        ):
            weight.requires_grad_(gradient is None)
        for layer in self.backbone.modules():
            if (own := list(layer.parameters())) and not any(weight.requires_grad for weight in own):
                self.frozen.append(layer)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for layer in self.frozen:
            layer.eval()
        return self
