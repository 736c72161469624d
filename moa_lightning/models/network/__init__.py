"""A convolutional network on crops, trained with Lightning, behind the model interface."""

from moa_lightning.models.network.model import Network

__all__ = ["Network"]
