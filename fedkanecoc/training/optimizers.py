"""Optimisers. Each gives the logits of a batch, and takes a step after their backward pass.

They call torch's functional forms: its optimiser classes import its compiler, which costs
every process two seconds and 150 MB.
"""

from collections.abc import Iterable
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from fedkanecoc.models.bank import BitBank
from fedkanecoc.models.layers import BSplineLayer

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8


class Optimizer(Protocol):
    def logits(self, pixels: Tensor) -> Tensor: ...
    def step(self, rate: float) -> None: ...


def make_optimizer(name: str, bank: BitBank, precision: torch.dtype) -> Optimizer:
    if name == "sgd":
        return Sgd(bank, precision)
    first = bank.layers[0]
    on_cpu = isinstance(first, BSplineLayer) and first.weight.is_cpu
    return (SinglePassAdam if on_cpu else Adam)(bank, precision)


class Sgd:
    def __init__(self, bank: BitBank, precision: torch.dtype) -> None:
        self.bank, self.precision = bank, precision

    def logits(self, pixels: Tensor) -> Tensor:
        logits: Tensor = self.bank(pixels, self.precision)
        return logits

    @torch.no_grad()
    def step(self, rate: float) -> None:
        parameters = list(self.bank.parameters())
        for parameter, gradient in zip(parameters, _take_gradients(parameters), strict=True):
            parameter.sub_(gradient, alpha=rate)


class Adam(Sgd):
    """Torch's fused Adam, for any layer on any device."""

    def __init__(self, bank: BitBank, precision: torch.dtype) -> None:
        super().__init__(bank, precision)
        self.parameters: list[Tensor] = list(bank.parameters())
        self.first = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.second = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.steps = [torch.zeros((), device=parameter.device) for parameter in self.parameters]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        adam(
            self.parameters,
            _take_gradients(self.parameters),
            self.first,
            self.second,
            [],
            self.steps,
            fused=True,
            amsgrad=False,
            beta1=BETA1,
            beta2=BETA2,
            lr=rate,
            weight_decay=0,
            eps=EPSILON,
            maximize=False,
        )


class SinglePassAdam:
    """Adam for a B-spline bank on a CPU, with the first layer taken out of autograd.

    That layer holds nearly all weights. Its gradient is one product into a buffer, and one
    pass then updates the weights and the rounded copy that the next product reads. The
    weights must not be changed from outside while this optimiser is in use.
    """

    def __init__(self, bank: BitBank, precision: torch.dtype) -> None:
        from fedkanecoc.training import kernels

        layer = bank.layers[0]
        assert isinstance(layer, BSplineLayer)
        self.kernels, self.steps = kernels, 0
        self.rest = Adam(bank.after_first_layer(), precision)
        self.networks, self.slots = len(layer.weight), (0,) * layer.weight.shape[-1]
        self.table = layer.pixel_table().to(precision)
        self.rounded = layer.edge_weights().detach().flatten(2).flatten(0, 1).to(precision, copy=True)
        self.gradient = torch.empty_like(self.rounded)
        self.terms = self.rounded.new_empty(0)
        # Per parameter, its two moments and then itself, with a row for each output.
        rows = [p.detach().view(len(self.rounded), -1).numpy() for p in layer.parameters()]
        self.state = [a for p in rows for a in (np.zeros((2, *p.shape), np.float32), p)]

    def logits(self, pixels: Tensor) -> Tensor:
        self.terms.resize_(len(pixels), self.rounded.shape[1])
        table, terms = _bits(self.table).ravel(), _bits(self.terms).ravel()
        self.kernels.look_up(table, pixels.numpy().ravel(), terms, self.slots)
        self.hidden = (self.terms @ self.rounded.T).float().requires_grad_()
        return self.rest.logits(self.hidden.view(len(pixels), self.networks, -1).transpose(0, 1))

    def step(self, rate: float) -> None:
        self.rest.step(rate)
        [of_hidden] = _take_gradients([self.hidden])
        torch.mm(of_hidden.T.to(self.terms.dtype).contiguous(), self.terms, out=self.gradient)
        self.steps += 1
        # Both bias corrections, folded into the step size and epsilon.
        root = (1 - BETA2**self.steps) ** 0.5
        size = rate * root / (1 - BETA1**self.steps)
        step = tuple(map(np.float32, (size, BETA1, BETA2, EPSILON * root)))
        gradient, rounded = _bits(self.gradient), _bits(self.rounded)
        if len(self.state) > 2:
            self.kernels.scaled_adam(*self.state, gradient, rounded, step, self.slots)
        else:
            self.kernels.adam(*self.state, gradient, rounded, step)


def _take_gradients(parameters: Iterable[Tensor]) -> list[Tensor]:
    gradients = []
    for parameter in parameters:
        assert parameter.grad is not None
        gradients.append(parameter.grad)
        parameter.grad = None
    return gradients


def _bits(tensor: Tensor) -> np.ndarray:
    return tensor.view(torch.int16 if tensor.itemsize == 2 else torch.int32).numpy()
