"""The one training loop. A client runs it on its shard; centralized training, on all rows."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from fedkanecoc.hardware import pick_precision
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.training.optimizers import make_optimizer

_RARE_ROWS = 30  # added to each class's count, so that a few stray rows cannot outweigh the rest


@dataclass(frozen=True)
class Recipe:
    """The settings of the same names. The defaults are the paper's."""

    optimizer: str = "adam"
    learning_rate: float = 1e-3
    later_rate: float = 1
    schedule: str = "constant"
    batch_size: int = 64
    augment: bool = False
    balance_classes: bool = False
    logit_adjustment: bool = False
    precision: str = "float32"

    def rate(self, progress: float) -> float:
        """The learning rate once this share of the rounds or epochs is done."""
        decay = (1 + math.cos(math.pi * progress)) / 2 if self.schedule == "cosine" else 1
        return self.learning_rate * decay


class Trainer:
    """Trains `model` in place, on the device that it is on."""

    def __init__(
        self, model: Classifier, images: np.ndarray, labels: np.ndarray, recipe: Recipe
    ) -> None:
        self.model, self.recipe = model, recipe
        self.images = torch.as_tensor(images, device=model.device).flatten(1)
        self.labels = torch.as_tensor(labels, device=model.device)
        counts = np.bincount(labels, minlength=len(model.spec.class_names))
        weights = 1 / (counts + _RARE_ROWS) if recipe.balance_classes else np.ones(len(counts))
        weights *= len(labels) / (weights @ counts)
        self.class_counts = weights * counts  # as the loss sees them
        self.class_weights = torch.tensor(weights, dtype=torch.float32, device=model.device)
        precision = pick_precision(recipe.precision, model.device)
        self.optimizer = make_optimizer(recipe.optimizer, model.bank, precision)
        # With its own label prior added in training, a network need not learn that prior,
        # which is the part that clients disagree on most.
        prior = model.head.log_prior(self.class_counts) * recipe.logit_adjustment
        self.offset = torch.tensor(prior, dtype=torch.float32, device=model.device)

    def epoch(self, rng: np.random.Generator, progress: float = 0) -> float:
        """One pass over the rows, in an order drawn from `rng`. Gives the mean loss per bit."""
        device, size, count = self.model.device, self.recipe.batch_size, len(self.labels)
        rate = self.recipe.rate(progress)
        order = torch.as_tensor(rng.permutation(count), device=device)
        turns = torch.as_tensor(rng.integers(8, size=count), device=device)
        total = torch.zeros((), device=device)
        for rows, turn in zip(order.split(size), turns.split(size), strict=True):
            images = self.images.index_select(0, rows)
            if self.recipe.augment:
                symmetries = _symmetries(self.model.spec.image_shape, device)
                images = images.gather(1, symmetries.index_select(0, turn))
            logits = self.optimizer.logits(images) + self.offset
            labels = self.labels[rows]
            loss = (self.model.head.losses(logits, labels) * self.class_weights[labels]).mean()
            loss.backward()
            self.optimizer.step(rate, rate * self.recipe.later_rate)
            total.add_(loss.detach(), alpha=len(rows))
        return float(total) / count / self.model.head.networks


@cache
def _symmetries(image_shape: tuple[int, ...], device: torch.device) -> Tensor:
    """The eight flips and quarter turns of a square image, as orders of its flat pixels."""
    pixels = torch.arange(math.prod(image_shape), device=device).view(image_shape)
    sides = (pixels, pixels.flip(0))
    return torch.stack([side.rot90(turn).flatten() for side in sides for turn in range(4)])
