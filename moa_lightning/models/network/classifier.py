"""The network: a timm backbone, its stages' mean activations, and a linear classifier."""

from typing import Any, Self

import timm
import torch
from torch import Tensor, nn

from moa_lightning.errors import UserError
from moa_lightning.models.network.recipe import Recipe

BatchNorm = nn.modules.batchnorm._BatchNorm


class Classifier(nn.Module):
    control: Tensor  # the mean embedding of the control cells of training

    def __init__(
        self, recipe: Recipe, channels: int, size: tuple[int, int], classes: int, pretrained: bool
    ) -> None:
        super().__init__()
        self.backbone = _backbone(recipe, channels, size, pretrained)
        self.widths = self.backbone.feature_info.channels()
        self.first_pooled = 0 if recipe.pool_stages else len(self.widths) - 1
        width = sum(self.widths[self.first_pooled :]) + channels * recipe.standardise
        # Stages differ in scale, and the classifier should not prefer the loudest.
        self.scale = nn.BatchNorm1d(width, affine=False) if recipe.pool_stages else nn.Identity()
        self.head = nn.Linear(width, max(classes, 1))
        if recipe.pool_stages:
            nn.init.zeros_(self.head.weight)
        self.register_buffer("control", torch.zeros(width))
        self.frozen: list[nn.Module] = []

    def stages(self, images: Tensor, backbone: nn.Module | None = None) -> list[Tensor]:
        """Each cells × width × rows × columns."""
        maps = (backbone or self.backbone)(images.contiguous(memory_format=torch.channels_last))
        last = str(getattr(self.backbone, "output_fmt", "")).endswith("NHWC")
        return [stage.permute(0, 3, 1, 2) for stage in maps] if last else maps

    def embed(self, stages: list[Tensor], brightness: Tensor) -> Tensor:
        means = [stage.mean((2, 3), dtype=torch.float32) for stage in stages[self.first_pooled :]]
        return torch.cat([*means, brightness], dim=1)

    def forward(self, images: Tensor, brightness: Tensor) -> Tensor:
        embeddings = self.embed(self.stages(images), brightness)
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
            self.head.bias -= self.head.weight @ (control - self.control)
        self.control.copy_(control)

    def freeze(self, learning_stages: int, example: Tensor) -> None:
        """Fix all that comes before the last stages: no gradient, and no drift in BatchNorm's statistics."""
        if not 0 <= learning_stages <= len(self.widths):
            raise UserError(f"transfer.stages={learning_stages} should be from 0 to {len(self.widths)}.")
        self.requires_grad_().eval()
        self.frozen = [self.scale]
        if learning_stages == len(self.widths):
            return
        # Whatever the architecture, the frozen part is what the last frozen stage's output depends on.
        weights = list(self.backbone.parameters())
        output = self.stages(example)[-learning_stages - 1].sum()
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


def _backbone(recipe: Recipe, channels: int, size: tuple[int, int], pretrained: bool) -> Any:
    name = recipe.backbone
    if ":" in name or not timm.is_model(name):  # a prefix would let a saved model name a place to fetch from
        raise UserError(f"model.backbone={name} is not a model of timm. See timm.list_models().")
    try:
        options: dict[str, Any] = {"features_only": True, "in_chans": channels}
        if (weights := timm.models.get_pretrained_cfg(name)) and weights.fixed_input_size:
            options["img_size"] = size
        with torch.device("meta"):
            outline = timm.create_model(name, **options).feature_info
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"model.backbone={name} cannot be used at {size[0]} pixels: {error}") from error
    # The stem, at half resolution, is no stage.
    stages = [index for index in outline.out_indices if outline.reduction(index) > 2]
    try:
        return timm.create_model(name, pretrained=pretrained, out_indices=stages[: recipe.stages], **options)
    except Exception as error:  # the hub's client raises its own kinds, and those of its HTTP library
        if not pretrained:
            raise
        raise UserError(
            f"The pretrained weights of {name} cannot be had ({type(error).__name__}). Download them once "
            "on a machine that reaches huggingface.co, or train from scratch with model.pretrained=false."
        ) from error
