"""The albumentations transforms that a user lists, made safe for dim crops of any number of channels."""

import os
import random
from typing import Any

import numpy as np

from moa_lightning.errors import UserError, not_among

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # it would ask the network for a newer release

import albumentations

HEADROOM = 1.25  # transforms clip at 1, and some brighten


class CellTransforms:
    def __init__(self, listed: list[dict[str, Any]], shape: tuple[int, int, int]) -> None:
        self.steps = [_built(dict(settings), shape) for settings in listed]

    def __call__(self, crops: np.ndarray, seed: int) -> np.ndarray:
        """Each channel is stretched to the range that the transforms expect, and then put back."""
        for step, _ in self.steps:
            step.set_random_state(np.random.default_rng(seed := seed + 1), random.Random(seed))
        low = np.minimum(crops.min(axis=(2, 3), keepdims=True), 0).astype(np.float32)
        span = HEADROOM * np.maximum(crops.max(axis=(2, 3), keepdims=True) - low, np.float32(1e-9))
        images = np.ascontiguousarray(((crops - low) / span).transpose(0, 2, 3, 1), np.float32)
        for step, by_channel in self.steps:
            images = np.stack([_applied(step, image, by_channel) for image in images])
        restored = images.transpose(0, 3, 1, 2) * span + low
        if crops.dtype.kind in "ui":
            restored = restored.round().clip(np.iinfo(crops.dtype).min, np.iinfo(crops.dtype).max)
        return restored.astype(crops.dtype, order="C")


def _built(settings: dict[str, Any], shape: tuple[int, int, int]) -> tuple[Any, bool]:
    """A transform, and whether it must take the channels one at a time."""
    known = {
        name: kind
        for name, kind in vars(albumentations).items()
        if isinstance(kind, type) and issubclass(kind, albumentations.BasicTransform)
    }
    name = settings.pop("name", None)
    if name not in known:
        raise not_among("name", name, "a transform of albumentations", known)
    if name in ("Normalize", "ToFloat", "FromFloat", "ToTensorV2"):
        raise UserError(f"Leave {name} out of augment.albumentations: the model standardises pixels, last.")
    image = np.random.default_rng(0).random((*shape[1:], shape[0]), np.float32)
    for by_channel in (False, True):
        try:
            if _applied(known[name](**settings | {"p": 1}), image, by_channel).shape == image.shape:
                return known[name](**settings), by_channel
            problem = "it changes their size"
        except Exception as error:  # its own checks raise every kind, and so does OpenCV
            problem = " ".join(str(error).split())
    raise UserError(f"{name} in augment.albumentations cannot be used on these crops: {problem}")


def _applied(step: Any, image: np.ndarray, by_channel: bool) -> np.ndarray:
    if not by_channel:
        return np.atleast_3d(step(image=image)["image"])
    return np.dstack([step(image=np.ascontiguousarray(plane))["image"] for plane in image.transpose(2, 0, 1)])
