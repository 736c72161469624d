"""A timm model, cut after some of its stages."""

from typing import Any

import timm
import torch
from huggingface_hub import try_to_load_from_cache
from torch import Tensor, nn

from moa_lightning.errors import UserError
from moa_lightning.models.network.recipe import Recipe


class Backbone(nn.Module):
    def __init__(self, recipe: Recipe, channels: int, size: tuple[int, int], pretrained: bool) -> None:
        super().__init__()
        self.layers = _created(recipe, channels, size, pretrained)
        widths = self.layers.feature_info.channels()
        self.n_stages = len(widths)
        self.first_pooled = 0 if recipe.pool_stages else len(widths) - 1
        self.width = sum(widths[self.first_pooled :])
        self.channels_at_end = str(getattr(self.layers, "output_fmt", "")).endswith("NHWC")

    def stages(self, images: Tensor) -> list[Tensor]:
        """Each cells × width × rows × columns."""
        maps = self.layers(images.contiguous(memory_format=torch.channels_last))
        return [stage.permute(0, 3, 1, 2) for stage in maps] if self.channels_at_end else maps

    def pooled(self, stages: list[Tensor]) -> Tensor:
        return torch.cat(
            [stage.mean((2, 3), dtype=torch.float32) for stage in stages[self.first_pooled :]], dim=1
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.pooled(self.stages(images))


def _created(recipe: Recipe, channels: int, size: tuple[int, int], pretrained: bool) -> Any:
    name = recipe.backbone
    if ":" in name or not timm.is_model(name):  # a prefix would let a saved model name a place to fetch from
        raise UserError(f"model.backbone={name} is not a model of timm. See timm.list_models().")
    try:
        options: dict[str, Any] = {"features_only": True, "in_chans": channels}
        if (weights := timm.models.get_pretrained_cfg(name)) and weights.fixed_input_size:
            options["img_size"] = size
        with torch.device("meta"):
            outline: Any = timm.create_model(name, **options).feature_info
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"model.backbone={name} cannot be used at {size[0]} pixels: {error}") from error
    # The stem, at half resolution, is no stage.
    stages = [index for index in outline.out_indices if outline.reduction(index) > 2]
    if pretrained and weights and weights.hf_hub_id:  # once they are here, the hub is not asked again
        cached = try_to_load_from_cache(weights.hf_hub_id, "model.safetensors")
        if isinstance(cached, str):
            options["pretrained_cfg_overlay"] = {"file": cached, "custom_load": False}
    try:
        return timm.create_model(name, pretrained=pretrained, out_indices=stages[: recipe.stages], **options)
    except Exception as error:  # the hub's client raises its own kinds, and those of its HTTP library
        if not pretrained:
            raise
        raise UserError(
            f"The pretrained weights of {name} cannot be had ({type(error).__name__}). Download them once "
            "on a machine that reaches huggingface.co, or train from scratch with model.pretrained=false."
        ) from error
