"""Layers whose edges are weighted sums of fixed terms, as stacks of independent networks.

A layer takes rows x inputs, which all networks share, or networks x rows x inputs, and gives
networks x rows x outputs. Every parameter has the network as its first axis.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional


def on_grid(pixels: Tensor) -> Tensor:
    """8-bit pixels mapped onto [-1, 1]."""
    return pixels / 127.5 - 1


class EdgeLayer(nn.Module):
    """`y_o = sum_ij weight_oij term_j(x_i)`. `weight` is networks x outputs x inputs x terms."""

    def __init__(self, networks: int, inputs: int, outputs: int, terms: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(networks, outputs, inputs, terms))

    def terms(self, x: Tensor) -> Tensor:
        """What the weights multiply, along a new last axis."""
        raise NotImplementedError

    def pixel_table(self) -> Tensor:
        """A pixel has 256 values, so its terms are an exact table."""
        return self.terms(on_grid(torch.arange(256, device=self.weight.device)).to(self.weight))

    def fitted_directions(self) -> Tensor:
        """Terms x directions, orthonormal: the part of an edge that the closed form sets."""
        return torch.eye(self.weight.shape[-1], dtype=torch.float64)

    def edge_weights(self) -> Tensor:
        return self.weight

    def forward(self, x: Tensor, precision: torch.dtype | None = None) -> Tensor:
        """`precision` is the type of the product over shared inputs, nearly all of the work."""
        weights = self.edge_weights().flatten(2)
        if x.ndim == 3:
            return self.terms(x).flatten(2) @ weights.mT
        precision = precision or weights.dtype
        if x.dtype == torch.uint8:
            terms = functional.embedding(x.int(), self.pixel_table().to(precision))
        else:
            terms = self.terms(x).to(precision)
        y = functional.linear(terms.flatten(1), weights.flatten(0, 1).to(precision))
        return y.to(weights.dtype).view(len(x), *weights.shape[:2]).transpose(0, 1)


class LinearLayer(EdgeLayer):
    """No KAN, but its control: each edge has a slope and a share of the intercept."""

    def __init__(self, networks: int, inputs: int, outputs: int) -> None:
        super().__init__(networks, inputs, outputs, 2)
        self.bound = inputs**-0.5

    def draw(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return {"weight": rng.uniform(-self.bound, self.bound, self.weight.shape)}

    def terms(self, x: Tensor) -> Tensor:
        return torch.stack([x, torch.full_like(x, self.bound)], dim=-1)
