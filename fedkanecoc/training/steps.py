"""A step by torch's autograd, for any layer on any device.

It calls the functional form of Adam: torch's optimiser classes import its compiler, which costs
every process two seconds and 150 MB.
"""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.optim.adam import adam

from fedkanecoc.models.classifier import Classifier
from fedkanecoc.training.objectives import Objective

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8


class Loss(NamedTuple):
    offset: Tensor  # added to the logits
    class_weights: Tensor


class Stepper(Protocol):
    def steps(
        self, inputs: Tensor, labels: Tensor, size: int, rate: float, final: bool
    ) -> Tensor | float:
        """One for each `size` rows, and if `final` none after them. Gives the sum of the rows'
        losses."""

    def finish(self) -> None:
        """Bring the model up to date."""

    def state(self) -> list[Tensor]:
        """All but the weights that a step changes. Writing to them restores it."""


class AutogradStepper:
    def __init__(
        self, model: Classifier, loss: Loss, optimizer: str, objective: Objective | None = None
    ) -> None:
        self.bank, self.head, self.loss, self.objective = model.bank, model.head, loss, objective
        self.named = dict(model.named_parameters())
        adapted = list(self.named.values()) if optimizer == "adam" else []
        self.moments = [[torch.zeros_like(weight) for weight in adapted] for _ in range(2)]
        self.taken = [torch.zeros((), device=model.device) for _ in adapted]
        # On the device, so that no step waits for a GPU.
        self.rate, self.total = (torch.zeros((), device=model.device) for _ in range(2))

    def steps(self, inputs: Tensor, labels: Tensor, size: int, rate: float, final: bool) -> Tensor:
        self.rate.fill_(rate)
        self.total.zero_()
        for batch, classes in zip(inputs.split(size), labels.split(size), strict=True):
            self.step(batch, classes)
        return self.total.clone()

    def finish(self) -> None:
        """Steps change the model itself."""

    def state(self) -> list[Tensor]:
        return [*self.moments[0], *self.moments[1], *self.taken, self.total]

    def step(self, inputs: Tensor, labels: Tensor) -> None:
        self.descend(inputs, labels, self.rate.new_full(labels.shape, 1 / len(labels)))

    def descend(self, inputs: Tensor, labels: Tensor, shares: Tensor) -> None:
        """On the rows' losses, each times its share."""
        losses = self.head.losses(self.bank(inputs) + self.loss.offset, labels)
        loss = losses @ (self.loss.class_weights[labels] * shares)
        gradients = torch.autograd.grad(loss, list(self.named.values()))
        # The fused step reads each gradient's memory in the order of its weight's.
        self._apply([gradient.contiguous() for gradient in gradients])
        self.total.addcdiv_(loss.detach(), shares[0])

    @torch.no_grad()
    def _apply(self, gradients: list[Tensor]) -> None:
        for (name, weight), gradient in zip(self.named.items(), gradients, strict=True):
            if self.objective:
                self.objective.correct(name, weight, gradient)
            if not self.taken:
                weight.addcmul_(gradient, self.rate, value=-1)
        if self.taken:
            means, squares = self.moments
            adam(
                list(self.named.values()),
                gradients,
                means,
                squares,
                [],
                self.taken,
                fused=True,
                amsgrad=False,
                beta1=BETA1,
                beta2=BETA2,
                lr=self.rate,
                weight_decay=0,
                eps=EPSILON,
                maximize=False,
            )
