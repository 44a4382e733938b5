"""The one training loop. A client runs it on its shard; centralized training, on all rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import logit
from torch import Tensor

from fedkanecoc.data.splits import count_labels
from fedkanecoc.features.symmetries import symmetries
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.models.heads import FindingsHead
from fedkanecoc.models.model import Model, Weights
from fedkanecoc.tensors import on_device, take_rows
from fedkanecoc.training.graphed_steps import graphed_stepper
from fedkanecoc.training.objectives import LinearCorrection, Objective, is_linear_correction
from fedkanecoc.training.steps import AutogradStepper, LossTerms, Stepper

_INPUTS_PER_GATHER = 2**20


@dataclass(frozen=True)
class Recipe:
    """How to take optimiser steps. The fields are the settings of the same names."""

    optimizer: str
    learning_rate: float
    schedule: str = "constant"
    batch_size: int = 64
    augment: bool = False
    logit_adjustment: bool = False
    class_weights: tuple[float, ...] = ()  # of a row of each class; all 1 if empty
    prevalence: tuple[float, ...] = ()  # of each finding, whose logit is learned relative to it

    def rate(self, progress: float) -> float:
        """The learning rate once this share of the rounds or epochs is done."""
        decay = (1 + math.cos(math.pi * progress)) / 2 if self.schedule == "cosine" else 1
        return self.learning_rate * decay


class Trainer:
    """Trains `model` in place, on the device that it is on.

    Args:
        model: What to train.
        inputs: What `model.prepare` makes of the rows.
        labels: Their class numbers.
        recipe: How to take steps.
        objective: What to minimise, if not the model's plain loss.
        start: Weights to begin from in place of the model's own, which spares a copy of them.
    """

    def __init__(
        self,
        model: Model,
        inputs: np.ndarray | Tensor,
        labels: np.ndarray,
        recipe: Recipe,
        objective: Objective | None = None,
        start: Weights | None = None,
    ) -> None:
        start = start or model.weights()
        self.model, self.recipe, self.device = model, recipe, next(iter(start.values())).device
        self.inputs, self.labels = (on_device(x, self.device) for x in (inputs, labels))
        if self.inputs.ndim > 2:
            self.inputs = self.inputs.flatten(1)
        self.terms = loss_terms(model, recipe, labels, self.device)
        self.stepper = _fastest_stepper(model, self.terms, recipe.optimizer, objective, start)

    def epoch(
        self,
        rng: np.random.Generator,
        progress: float = 0,
        is_last: bool = False,
        most_steps: int | None = None,
    ) -> float:
        """One pass over the rows, in an order drawn from `rng`, cut short after `most_steps`.
        Gives the mean loss per bit. If `is_last`, the optimiser's state need not be kept."""
        loss = self._pass(rng, progress, is_last, most_steps)
        self.stepper.finish()
        return loss

    def take_steps(self, count: int, rng: np.random.Generator, progress: float) -> float:
        """In as many passes as that takes. Gives the mean loss of the last one. The model may be
        stale until `stepper.finish`."""
        per_pass = math.ceil(len(self.labels) / self.recipe.batch_size)
        for left in range(count, 0, -per_pass):
            loss = self._pass(rng, progress, is_last=left <= per_pass, most_steps=left)
        return loss

    def _pass(
        self, rng: np.random.Generator, progress: float, is_last: bool, most_steps: int | None
    ) -> float:
        batch_size, rate = self.recipe.batch_size, self.recipe.rate(progress)
        rows = left = min(len(self.labels), (most_steps or len(self.labels)) * batch_size)
        total: Tensor | float = 0
        for inputs, labels in self.shuffled(rng, rows):
            left -= len(labels)
            total += self.stepper.steps(inputs, labels, batch_size, rate, rng, is_last and not left)
        return float(total) / rows / self.model.head.questions

    def shuffled(self, rng: np.random.Generator, rows: int) -> Iterator[tuple[Tensor, Tensor]]:
        """So many rows, several batches at a time, since a call costs more than a small batch."""
        device, batch_size, count = self.device, self.recipe.batch_size, len(self.labels)
        order, turns = rng.permutation(count)[:rows], rng.integers(8, size=rows)
        at_once = batch_size * max(1, _INPUTS_PER_GATHER // (batch_size * self.inputs.shape[1]))
        for first in range(0, rows, at_once):
            chosen = slice(first, first + at_once)
            inputs = take_rows(self.inputs, order[chosen])
            if self.recipe.augment:
                orders = symmetries(self.model.spec.shape, device)
                inputs = inputs.gather(1, take_rows(orders, turns[chosen]))
            yield inputs, take_rows(self.labels, order[chosen])


def loss_terms(model: Model, recipe: Recipe, labels: np.ndarray, device: torch.device) -> LossTerms:
    classes = len(model.spec.class_names)
    weights, offset = (
        np.array(recipe.class_weights or np.ones(classes)),
        np.zeros(model.spec.logits),
    )
    if model.spec.is_multi_label:
        assert isinstance(model.head, FindingsHead)
        offset = logit(np.array(recipe.prevalence or [0.5] * classes))[model.head.findings]
    elif recipe.logit_adjustment:
        # With its own label prior added in training, a network need not learn that prior,
        # which is the part that clients disagree on most.
        offset = model.head.log_prior(weights * count_labels(labels, classes))
    return LossTerms(*(on_device(x.astype(np.float32), device) for x in (offset, weights)))


def _fastest_stepper(
    model: Model, terms: LossTerms, optimizer: str, objective: Objective | None, start: Weights
) -> Stepper:
    """The two fast steppers are for a bit bank under its plain loss. The compiled one never holds a
    whole gradient, and the recorded one runs no Python, so neither can call an objective. The
    compiled one can make a linear correction itself."""
    kan, is_on_cpu = model.spec.kan, next(iter(start.values())).is_cpu
    is_bank = isinstance(model, Classifier) and not model.spec.is_multi_label
    has_kernels = kan == "bspline" or (kan == "linear" and not model.spec.hidden)
    if is_bank and has_kernels and is_on_cpu and (not objective or is_linear_correction(objective)):
        from fedkanecoc.training.compiled_steps import CompiledStepper

        assert isinstance(model, Classifier)
        assert isinstance(objective, LinearCorrection | None)
        return CompiledStepper(model, terms, optimizer, start, objective)
    model.set_weights(start)
    if is_bank and not (is_on_cpu or objective):
        return graphed_stepper(model, terms, optimizer)
    return AutogradStepper(model, terms, optimizer, objective)
