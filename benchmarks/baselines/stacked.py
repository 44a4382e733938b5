"""The paper's layers as a careful user of plain torch would run them: all bits in one module."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.baselines.papers_way import SplineLayer, cox_de_boor


class StackedLayer(nn.Module):
    """The same layer of several networks. It takes and gives networks x rows x width, but also
    takes rows x width that all networks share, whose bases it then computes once."""

    knots: Tensor

    def __init__(self, layers: Sequence[SplineLayer]) -> None:
        super().__init__()
        self.order = layers[0].order
        self.register_buffer("knots", layers[0].knots)
        self.base, self.scale, self.coefficients = (
            nn.Parameter(torch.stack([layer.get_parameter(name).detach() for layer in layers]))
            for name in ("base", "scale", "coefficients")
        )

    def forward(self, x: Tensor) -> Tensor:
        bases = cox_de_boor(x, self.knots, self.order).flatten(-2)
        splines = (self.coefficients * self.scale.unsqueeze(-1)).flatten(2)
        return _linear(functional.silu(x), self.base) + _linear(bases, splines)


def stack(networks: Sequence[nn.Sequential]) -> nn.Sequential:
    """One module with a copy of their weights."""
    return nn.Sequential(*(StackedLayer(layers) for layers in zip(*networks, strict=True)))


def logits_of(stacked: nn.Module, inputs: Tensor) -> Tensor:
    """Rows x bits."""
    return stacked(inputs).squeeze(-1).T


def train_epoch(
    stacked: nn.Module, optimizer: torch.optim.Optimizer, inputs: Tensor, targets: Tensor
) -> float:
    """`targets` are rows x bits, of 0 and 1. Gives the last loss, and so waits for a GPU."""
    for rows in torch.randperm(len(inputs), device=inputs.device).split(64):
        logits = logits_of(stacked, inputs.index_select(0, rows))
        total = functional.binary_cross_entropy_with_logits(logits, targets[rows], reduction="sum")
        optimizer.zero_grad()
        (total / len(rows)).backward()
        optimizer.step()
    return total.item()


def _linear(x: Tensor, weights: Tensor) -> Tensor:
    """`weights` are networks x outputs x inputs. Shared rows need only one wide product."""
    if x.ndim == 3:
        return torch.bmm(x, weights.mT)
    side_by_side = functional.linear(x, weights.flatten(0, 1))
    return side_by_side.unflatten(1, weights.shape[:2]).transpose(0, 1)
