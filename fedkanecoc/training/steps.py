"""An optimiser step by torch's autograd, for any model on any device."""

from itertools import chain
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from fedkanecoc.global_draws import GlobalDraws
from fedkanecoc.models.model import Model, Weights, per_block
from fedkanecoc.training.objectives import Batch, Objective
from fedkanecoc.training.optimizers import OptimizerState, optimizer_step


class LossTerms(NamedTuple):
    offset: Tensor  # added to the logits
    class_weights: Tensor

    def row_weights(self, labels: Tensor) -> Tensor:
        """Rows with findings all weigh the same."""
        return self.class_weights[labels] if labels.ndim == 1 else self.offset.new_ones(len(labels))


def loss_scale(model: Model) -> float:
    """The gradients of n bits in one block add up to about sqrt(n) times the length of one. With
    that divided out, one learning rate suits both heads."""
    return (model.spec.blocks / model.head.questions) ** 0.5


class Stepper(Protocol):
    def steps(
        self,
        inputs: Tensor,
        labels: Tensor,
        batch_size: int,
        rate: float,
        rng: np.random.Generator,
        is_last: bool,
    ) -> Tensor | float:
        """Take one optimiser step per batch, and give the sum of the rows' losses. `rng` seeds
        dropout. If `is_last`, the optimiser's state need not be kept."""

    def logits(self, inputs: Tensor) -> Tensor:
        """Of the model in evaluation mode, before the first step."""

    def finish(self) -> None:
        """Bring the model up to date, and ready for evaluation."""

    def add_change(self, total: dict[str, Tensor], start: Weights, factors: np.ndarray) -> None:
        """Add the change since `start`, times a factor for each block, to a total that was empty
        at first. No step can follow."""

    def as_weights(self, total: dict[str, Tensor]) -> Weights:
        """Such a total, which is in the stepper's own layout, in the model's."""

    def state(self) -> list[Tensor]:
        """The optimiser's state. Writing to these tensors restores it."""


class AutogradStepper:
    # Each call of `steps` seeds these anew.
    loss_draws: GlobalDraws
    correction_draws: GlobalDraws

    def __init__(
        self, model: Model, terms: LossTerms, optimizer: str, objective: Objective | None = None
    ) -> None:
        self.model, self.terms, self.objective = model, terms, objective
        self.weights = model.weights()
        self.parameters = [model.get_parameter(name) for name in self.weights]
        self.optimizer_state = OptimizerState.zeros(optimizer, self.parameters)
        # On the device, so that no step waits for a GPU.
        self.rate, self.total = (torch.zeros((), device=model.device) for _ in range(2))
        self.loss_scale = loss_scale(model)
        self.batch_norms = [layer for layer in model.modules() if isinstance(layer, _BatchNorm)]

    def steps(
        self,
        inputs: Tensor,
        labels: Tensor,
        batch_size: int,
        rate: float,
        rng: np.random.Generator,
        is_last: bool,
    ) -> Tensor:
        self.rate.fill_(rate)
        self.total.zero_()
        self.model.train()
        # The backward pass comes between the two, and so never waits for another thread.
        own_rng, device = rng.spawn(1)[0], self.model.device
        may_draw = bool(self.objective and not self.objective.is_harmless)
        self.loss_draws = GlobalDraws(own_rng, device, self.model.is_users_own or may_draw)
        self.correction_draws = GlobalDraws(own_rng, device, may_draw)
        for rows, classes in zip(inputs.split(batch_size), labels.split(batch_size), strict=True):
            if len(classes) == 1:  # a single row has no batch statistics
                for layer in self.batch_norms:
                    layer.eval()
            self.step(rows, classes)
        return self.total.clone()

    def logits(self, inputs: Tensor) -> Tensor:
        return torch.as_tensor(self.model.logits_of(inputs), device=inputs.device)

    def finish(self) -> None:
        self.model.eval()

    def add_change(self, total: dict[str, Tensor], start: Weights, factors: np.ndarray) -> None:
        add_weighted_change(total, start, self.weights, factors)

    def as_weights(self, total: dict[str, Tensor]) -> Weights:
        return total

    def state(self) -> list[Tensor]:
        return [*chain(*self.optimizer_state), self.total]

    def step(self, inputs: Tensor, labels: Tensor) -> None:
        with self.loss_draws.seeded():
            losses = self.losses(inputs, labels)
        self.descend(losses, labels, self.rate.new_full((len(labels),), 1 / len(labels)))

    def losses(self, inputs: Tensor, labels: Tensor) -> Tensor:
        logits, representation = self.model.outputs(inputs)
        logits = logits + self.terms.offset
        if not self.objective:
            return self.model.head.losses(logits, labels)
        losses = self.objective.loss(Batch(inputs, labels, logits, representation))
        return losses.expand(len(labels))  # a user may give the batch's mean

    def descend(self, losses: Tensor, labels: Tensor, shares: Tensor) -> None:
        """Step on the sum of the rows' losses, each times its share and its class's weight."""
        loss = losses @ (self.terms.row_weights(labels) * shares)
        gradients = torch.autograd.grad(
            loss * self.loss_scale, self.parameters, allow_unused=True, materialize_grads=True
        )
        self._apply(list(gradients))
        self.total.addcdiv_(loss.detach(), shares[0])

    @torch.no_grad()
    def _apply(self, gradients: list[Tensor]) -> None:
        if self.objective:
            # Autograd may give two parameters one gradient tensor, and `correct` changes it.
            gradients = [g.clone(memory_format=torch.contiguous_format) for g in gradients]
            with self.correction_draws.seeded():
                for (name, weight), gradient in zip(self.weights.items(), gradients, strict=True):
                    corrected = self.objective.correct(name, weight, gradient.view_as(weight))
                    if isinstance(corrected, Tensor):
                        gradient.copy_(corrected.view_as(gradient))
        optimizer_step(self.parameters, gradients, self.optimizer_state, self.rate)


def add_weighted_change(
    total: dict[str, Tensor], start: Weights, trained: Weights, factors: np.ndarray
) -> None:
    """`total += (trained - start) * factors`, with a factor for each block."""
    by_block = next(iter(trained.values())).new_tensor(factors)
    for name, weight in trained.items():
        change = (weight - start[name]).mul_(per_block(by_block, weight))
        total[name] = total[name].add_(change) if name in total else change
