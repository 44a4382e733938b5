"""The one training loop. A client runs it on its shard; centralized training, on all rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from fedkanecoc.features.symmetries import symmetries
from fedkanecoc.hardware import pick_precision
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.training.objectives import Objective
from fedkanecoc.training.optimizers import make_optimizer


@dataclass(frozen=True)
class Recipe:
    """How to take steps. The defaults are the paper's."""

    optimizer: str = "adam"
    learning_rate: float = 1e-3
    schedule: str = "constant"
    batch_size: int = 64
    augment: bool = False
    logit_adjustment: bool = False
    precision: str = "float32"
    class_weights: Sequence[float] = ()  # of a row of each class; all 1 if empty

    def rate(self, progress: float) -> float:
        """The learning rate once this share of the rounds or epochs is done."""
        decay = (1 + math.cos(math.pi * progress)) / 2 if self.schedule == "cosine" else 1
        return self.learning_rate * decay


class Trainer:
    """Trains `model` in place, on the device that it is on, from `model.inputs` of the rows."""

    def __init__(
        self,
        model: Classifier,
        inputs: np.ndarray,
        labels: np.ndarray,
        recipe: Recipe,
        objective: Objective | None = None,
    ) -> None:
        self.model, self.recipe, self.objective = model, recipe, objective
        self.inputs = torch.as_tensor(inputs, device=model.device).flatten(1)
        self.labels = torch.as_tensor(labels, device=model.device)
        counts = np.bincount(labels, minlength=len(model.spec.class_names))
        weights = np.array(recipe.class_weights or np.ones(len(counts)))
        self.class_counts = weights * counts  # as the loss sees them
        self.class_weights = torch.tensor(weights, dtype=torch.float32, device=model.device)
        precision = pick_precision(recipe.precision, model.device)
        self.optimizer = make_optimizer(
            recipe.optimizer, model.bank, precision, open_gradients=objective is not None
        )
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
            inputs = self.inputs.index_select(0, rows)
            if self.recipe.augment:
                orders = symmetries(self.model.spec.image_shape, device)
                inputs = inputs.gather(1, orders.index_select(0, turn))
            logits = self.optimizer.logits(inputs) + self.offset
            labels = self.labels[rows]
            loss = (self.model.head.losses(logits, labels) * self.class_weights[labels]).mean()
            loss.backward()
            if self.objective:
                for name, parameter in self.model.named_parameters():
                    assert parameter.grad is not None
                    self.objective.correct(name, parameter.data, parameter.grad)
            self.optimizer.step(rate)
            total.add_(loss.detach(), alpha=len(rows))
        return float(total) / count / self.model.head.networks
