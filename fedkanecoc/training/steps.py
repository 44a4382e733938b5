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
    def steps(self, inputs: Tensor, labels: Tensor, size: int, rate: float) -> Tensor | float:
        """One for each `size` rows. Gives the sum of the rows' losses."""

    def finish(self) -> None:
        """Bring the model up to date."""


class AutogradStepper:
    def __init__(
        self, model: Classifier, loss: Loss, optimizer: str, objective: Objective | None = None
    ) -> None:
        self.model, self.loss, self.objective = model, loss, objective
        self.named = dict(model.named_parameters())
        adapted = list(self.named.values()) if optimizer == "adam" else []
        self.moments = [[torch.zeros_like(weight) for weight in adapted] for _ in range(2)]
        self.taken = [torch.zeros((), device=model.device) for _ in adapted]

    def steps(self, inputs: Tensor, labels: Tensor, size: int, rate: float) -> Tensor:
        total = torch.zeros((), device=inputs.device)  # there, so that no step waits for a GPU
        for batch, classes in zip(inputs.split(size), labels.split(size), strict=True):
            losses = self.model.head.losses(self.model.bank(batch) + self.loss.offset, classes)
            loss = (losses * self.loss.class_weights[classes]).mean()
            gradients = torch.autograd.grad(loss, list(self.named.values()))
            # The fused step reads each gradient's memory in the order of its weight's.
            self._descend([gradient.contiguous() for gradient in gradients], rate)
            total.add_(loss.detach(), alpha=len(batch))
        return total

    def finish(self) -> None:
        """Steps change the model itself."""

    @torch.no_grad()
    def _descend(self, gradients: list[Tensor], rate: float) -> None:
        for (name, weight), gradient in zip(self.named.items(), gradients, strict=True):
            if self.objective:
                self.objective.correct(name, weight, gradient)
            if not self.taken:
                weight.sub_(gradient, alpha=rate)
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
                lr=rate,
                weight_decay=0,
                eps=EPSILON,
                maximize=False,
            )
