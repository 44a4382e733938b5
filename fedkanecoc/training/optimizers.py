"""SGD and Adam, on tensors that the caller holds.

This calls the functional form of Adam: torch's optimiser classes import its compiler, which costs
every process two seconds and 150 MB.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim.adam import adam

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8


class OptimizerState(NamedTuple):
    """An entry for each weight tensor under Adam, and none under SGD."""

    means: list[Tensor]
    squares: list[Tensor]
    step_counts: list[Tensor]

    @classmethod
    def zeros(cls, optimizer: str, weights: Sequence[Tensor]) -> "OptimizerState":
        adapted = weights if optimizer == "adam" else []
        return cls(
            [torch.zeros_like(weight) for weight in adapted],
            [torch.zeros_like(weight) for weight in adapted],
            [weight.new_zeros(()) for weight in adapted],
        )


@torch.no_grad()
def optimizer_step(
    weights: Sequence[Tensor], gradients: Sequence[Tensor], state: OptimizerState, rate: Tensor
) -> None:
    """Changes the weights and the state in place."""
    if not state.step_counts:
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.addcmul_(gradient, rate, value=-1)
        return
    adam(
        list(weights),
        # The fused step reads each gradient's memory in the order of its weight's.
        [gradient.contiguous() for gradient in gradients],
        state.means,
        state.squares,
        [],
        state.step_counts,
        fused=True,
        amsgrad=False,
        beta1=BETA1,
        beta2=BETA2,
        lr=rate,
        weight_decay=0,
        eps=EPSILON,
        maximize=False,
    )
