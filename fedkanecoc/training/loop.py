"""The one training loop. A client runs it on its shard; centralized training, on all rows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fedkanecoc.features.symmetries import symmetries
from fedkanecoc.models.classifier import Classifier, Weights
from fedkanecoc.training.graphed_steps import graphed_stepper
from fedkanecoc.training.objectives import Objective
from fedkanecoc.training.steps import AutogradStepper, Loss, Stepper

_INPUTS_PER_GATHER = 2**20


@dataclass(frozen=True)
class Recipe:
    """How to take steps. The defaults are the paper's."""

    optimizer: str = "adam"
    learning_rate: float = 1e-3
    schedule: str = "constant"
    batch_size: int = 64
    augment: bool = False
    logit_adjustment: bool = False
    class_weights: Sequence[float] = ()  # of a row of each class; all 1 if empty

    def rate(self, progress: float) -> float:
        """The learning rate once this share of the rounds or epochs is done."""
        decay = (1 + math.cos(math.pi * progress)) / 2 if self.schedule == "cosine" else 1
        return self.learning_rate * decay


class Trainer:
    """Trains `model` in place, on the device that it is on, from `model.inputs` of the rows.

    A `start` stands in for the model's own weights, which spares a copy of them.
    """

    def __init__(
        self,
        model: Classifier,
        inputs: np.ndarray | Tensor,
        labels: np.ndarray,
        recipe: Recipe,
        objective: Objective | None = None,
        start: Weights | None = None,
    ) -> None:
        self.model, self.recipe = model, recipe
        self.inputs = torch.as_tensor(inputs, device=model.device).flatten(1)
        self.labels = torch.as_tensor(labels, device=model.device)
        counts = np.bincount(labels, minlength=len(model.spec.class_names))
        weights = np.array(recipe.class_weights or np.ones(len(counts)))
        self.class_counts = weights * counts  # as the loss sees them
        # With its own label prior added in training, a network need not learn that prior,
        # which is the part that clients disagree on most.
        prior = model.head.log_prior(self.class_counts) * recipe.logit_adjustment
        self.loss = Loss(
            *(torch.as_tensor(x.astype(np.float32), device=model.device) for x in (prior, weights))
        )
        self.stepper = _fastest_stepper(
            model, self.loss, recipe.optimizer, objective, start or model.weights()
        )

    def epoch(self, rng: np.random.Generator, progress: float = 0, final: bool = False) -> float:
        """One pass over the rows, in an order drawn from `rng`. Gives the mean loss per bit.
        A `final` pass need not keep the optimiser's state."""
        size, rate, left = self.recipe.batch_size, self.recipe.rate(progress), len(self.labels)
        total: Tensor | float = 0
        for inputs, labels in self._shuffled(rng):
            left -= len(labels)
            total += self.stepper.steps(inputs, labels, size, rate, final and not left)
        self.stepper.finish()
        return float(total) / len(self.labels) / self.model.head.networks

    def _shuffled(self, rng: np.random.Generator) -> Iterator[tuple[Tensor, Tensor]]:
        """Many batches at a time, since a call costs more than a small batch."""
        device, size, count = self.model.device, self.recipe.batch_size, len(self.labels)
        order = torch.as_tensor(rng.permutation(count), device=device)
        turns = torch.as_tensor(rng.integers(8, size=count), device=device)
        many = size * max(1, _INPUTS_PER_GATHER // (size * self.inputs.shape[1]))
        for rows, turn in zip(order.split(many), turns.split(many), strict=True):
            inputs = self.inputs.index_select(0, rows)
            if self.recipe.augment:
                orders = symmetries(self.model.spec.shape, device)
                inputs = inputs.gather(1, orders.index_select(0, turn))
            yield inputs, self.labels[rows]


def _fastest_stepper(
    model: Classifier, loss: Loss, optimizer: str, objective: Objective | None, start: Weights
) -> Stepper:
    """The fast steps cannot call an objective: one holds no whole gradient, and one runs no
    Python."""
    kan, hidden = model.spec.kan, model.spec.hidden
    compiled = kan == "bspline" or (kan == "linear" and not hidden)
    if compiled and not objective and model.device.type == "cpu":
        from fedkanecoc.training.compiled_steps import CompiledStepper

        return CompiledStepper(model, loss, optimizer, start)
    model.set_weights(start)
    if not objective and model.device.type == "cuda":
        return graphed_stepper(model, loss, optimizer)
    return AutogradStepper(model, loss, optimizer, objective)
