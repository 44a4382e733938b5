"""Optimisers. Each gives the logits of a batch, and takes a step after their backward pass.

They call torch's functional forms: its optimiser classes import its compiler, which costs
every process two seconds and 150 MB.
"""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from fedkanecoc.models.bank import BitBank
from fedkanecoc.models.edges import EdgeLayer

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8


class Optimizer(Protocol):
    def logits(self, pixels: Tensor) -> Tensor: ...
    def step(self, rate: float) -> None: ...


def make_optimizer(
    name: str, bank: BitBank, precision: torch.dtype, open_gradients: bool = False
) -> Optimizer:
    """With `open_gradients`, each parameter's `grad` may be changed before the step."""
    first = bank.layers[0]
    if (
        name == "adam"
        and isinstance(first, EdgeLayer)
        and first.weight.is_cpu
        and not open_gradients
    ):
        return SinglePassAdam(bank, precision)
    return Autograd(bank, precision, {"adam": Adam, "sgd": Sgd}[name])


class Sgd:
    def __init__(self, layers: nn.Module) -> None:
        self.parameters: list[Tensor] = list(layers.parameters())

    @torch.no_grad()
    def step(self, rate: float) -> None:
        for parameter in self.parameters:
            parameter.sub_(_take_gradient(parameter), alpha=rate)


class Adam(Sgd):
    """Torch's fused Adam."""

    def __init__(self, layers: nn.Module) -> None:
        super().__init__(layers)
        self.first = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.second = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.steps = [torch.zeros((), device=parameter.device) for parameter in self.parameters]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        adam(
            self.parameters,
            list(map(_take_gradient, self.parameters)),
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


class Autograd:
    """Either rule, for any layer on any device."""

    def __init__(self, bank: BitBank, precision: torch.dtype, rule: type[Sgd]) -> None:
        self.bank, self.precision, self.rule = bank, precision, rule(bank)

    def logits(self, pixels: Tensor) -> Tensor:
        logits: Tensor = self.bank(pixels, self.precision)
        return logits

    def step(self, rate: float) -> None:
        self.rule.step(rate)


class SinglePassAdam:
    """Adam for a bank of edge layers on a CPU, with the first layer taken out of autograd.

    That layer holds nearly all weights. Its gradient is one product into a buffer, and one
    pass then updates the weights and the rounded copy that the next product reads. The
    weights must not be changed from outside while this optimiser is in use.
    """

    def __init__(self, bank: BitBank, precision: torch.dtype) -> None:
        from fedkanecoc.training import kernels

        layer = bank.layers[0]
        assert isinstance(layer, EdgeLayer)
        self.kernels, self.steps = kernels, 0
        self.bank, self.later = bank, Adam(bank.layers[1:])
        self.networks, self.slots = len(layer.weight), (0,) * layer.weight.shape[-1]
        self.table = layer.pixel_table().to(precision)
        self.rounded = (
            layer.edge_weights().detach().flatten(2).flatten(0, 1).to(precision, copy=True)
        )
        self.gradient = torch.empty_like(self.rounded)
        self.terms = self.rounded.new_empty(0)
        # Per parameter, its two moments and then itself, with a row for each output.
        rows = [p.detach().view(len(self.rounded), -1).numpy() for p in layer.parameters()]
        self.state = [(np.zeros((2, *p.shape), np.float32), p) for p in rows]

    def logits(self, pixels: Tensor) -> Tensor:
        self.terms.resize_(len(pixels), self.rounded.shape[1])
        table, terms = _bits(self.table).ravel(), _bits(self.terms).ravel()
        self.kernels.look_up(table, pixels.numpy().ravel(), terms, self.slots)
        self.hidden = (self.rounded @ self.terms.T).float().requires_grad_()
        return self.bank.finish(self.hidden.view(self.networks, -1, len(pixels)).mT)

    def step(self, rate: float) -> None:
        self.later.step(rate)
        of_hidden = _take_gradient(self.hidden)
        torch.mm(of_hidden.to(self.terms.dtype), self.terms, out=self.gradient)
        self.steps += 1
        # Both bias corrections, folded into the step size and epsilon.
        root = (1 - BETA2**self.steps) ** 0.5
        size = rate * root / (1 - BETA1**self.steps)
        step = tuple(map(np.float32, (size, BETA1, BETA2, EPSILON * root)))
        gradient, rounded = _bits(self.gradient), _bits(self.rounded)
        match self.state:
            case [weight]:
                self.kernels.adam(*weight, gradient, rounded, step)
            case [weight, scale]:
                self.kernels.scaled_adam(*weight, *scale, gradient, rounded, step, self.slots)


def _take_gradient(parameter: Tensor) -> Tensor:
    gradient, parameter.grad = parameter.grad, None
    assert gradient is not None
    return gradient


def _bits(tensor: Tensor) -> np.ndarray:
    return tensor.view(torch.int16 if tensor.itemsize == 2 else torch.int32).numpy()
