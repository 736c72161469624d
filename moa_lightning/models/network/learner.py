"""The LightningModule: one step of learning, and the schedule."""

import math
from dataclasses import dataclass
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor
from torch.nn import functional

from moa_lightning.models.network.classifier import Classifier
from moa_lightning.models.network.intake import Intake

WARM_UP = 0.15  # of the steps


@dataclass(frozen=True)
class Schedule:
    shape: str  # one_cycle, falling or constant
    learning_rate: float
    epochs: int
    steps_per_epoch: int

    def __call__(self, step: int) -> float:
        """The share of the learning rate."""
        done = (step + 0.5) / (self.epochs * self.steps_per_epoch)
        rise = WARM_UP if self.shape == "one_cycle" else 0
        if self.shape == "constant":
            return 1
        return done / rise if done < rise else (1 + math.cos(math.pi * (done - rise) / (1 - rise))) / 2


class Learner(pl.LightningModule):
    def __init__(self, classifier: Classifier, intake: Intake, schedule: Schedule, compile: bool) -> None:
        super().__init__()
        self.classifier = classifier.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.intake, self.schedule, self.compiled = intake, schedule, compile
        self.totals: dict[str, Tensor] = {}  # of this epoch: loss, right answers and cells

    def setup(self, stage: str) -> None:
        self._run: Any = torch.compile(self.classifier.forward) if self.compiled else self.classifier.forward

    def training_step(self, batch: dict[str, Any], index: int) -> Tensor:
        return self._loss(batch, "train", self.intake.recipe.label_smoothing)

    def validation_step(self, batch: dict[str, Any], index: int) -> None:
        self._loss(batch, "val", 0)

    def _loss(self, batch: dict[str, Any], side: str, smoothing: float) -> Tensor:
        logits, truth = self._run(*self.intake(batch)), batch["classes"]
        loss = functional.cross_entropy(logits, truth, label_smoothing=smoothing)
        right = logits.argmax(dim=1) == truth
        sums = torch.stack([loss.detach(), right.float().mean(), loss.new_ones(())]) * len(truth)
        self.totals[side] = self.totals.get(side, 0) + sums
        return loss

    def epoch_scores(self) -> dict[str, float]:
        scores: dict[str, float] = {}
        for side in sorted(self.totals):
            loss, right, cells = self.trainer.strategy.reduce(self.totals.pop(side).clone()).tolist()
            scores |= {f"{side}_loss": loss / cells, f"{side}_accuracy": right / cells}
        return scores

    def configure_optimizers(self) -> Any:
        recipe, rate = self.intake.recipe, self.schedule.learning_rate
        weights = [weight for weight in self.classifier.parameters() if weight.requires_grad]
        # Lightning cannot clip the gradients of a fused optimiser under 16-bit scaling.
        fused = not self.trainer.gradient_clip_val
        optimiser = torch.optim.AdamW(weights, rate, weight_decay=recipe.weight_decay, fused=fused)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: self.schedule(step))
        return {"optimizer": optimiser, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}
