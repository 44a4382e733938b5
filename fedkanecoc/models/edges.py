"""Layers whose edges are weighted sums of fixed terms, as stacks of independent networks.

A layer takes rows x inputs, which all networks share, or networks x rows x inputs, and gives
networks x rows x outputs. Every parameter has the network as its first axis.
"""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

if TYPE_CHECKING:
    from fedkanecoc.kernels.packed import PackedLayer


def on_grid(pixels: Tensor) -> Tensor:
    """8-bit pixels mapped onto [-1, 1]."""
    return pixels / 127.5 - 1


class EdgeLayer(nn.Module):
    """`y_o = sum_ij weight_oij term_j(x_i)`. `weight` is networks x outputs x inputs x terms."""

    def __init__(self, networks: int, inputs: int, outputs: int, terms: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(networks, outputs, inputs, terms))

    def plain_terms(self, x: Tensor) -> Tensor:
        """Along a new last axis, before centring."""
        raise NotImplementedError

    def plain_table(self) -> Tensor:
        """A pixel has 256 values, so its terms are an exact table."""
        return self.plain_terms(
            on_grid(torch.arange(256, dtype=self.weight.dtype, device=self.weight.device))
        )

    def centres(self) -> Tensor:
        """What is taken from each term."""
        return self.weight.new_zeros(self.weight.shape[-1])

    def terms(self, x: Tensor) -> Tensor:
        """What the weights multiply, for floats on the grid or for 8-bit pixels."""
        if x.dtype == torch.uint8:
            return functional.embedding(x.int(), self.plain_table() - self.centres())
        return self.plain_terms(x) - self.centres()

    def fitted_directions(self) -> Tensor:
        """Terms x directions, orthonormal: the part of an edge that the closed form sets."""
        return torch.eye(self.weight.shape[-1], dtype=torch.float64)

    def edge_weights(self) -> Tensor:
        return self.weight

    def edge_arguments(self, x: Tensor) -> Tensor:
        """What each edge is a function of."""
        return x

    def edge_values(self, x: Tensor) -> Tensor:
        """Of the first network: rows x outputs x inputs."""
        return torch.einsum("rit,oit->roi", self.terms(x), self.edge_weights()[0])

    def packed(self, adam: bool = False) -> "PackedLayer":
        """For the compiled loops, on a CPU."""
        from fedkanecoc.kernels.packed import PackedLayer

        parameters = [parameter.data.numpy() for parameter in self.parameters()]
        return PackedLayer(parameters, self.plain_table().numpy(), self.centres().numpy(), adam)

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim == 3:
            return self.terms(x).flatten(2) @ self.edge_weights().flatten(2).mT
        networks, outputs = self.weight.shape[:2]
        compiled = x.dtype == torch.uint8 and x.is_cpu and self.weight.dtype == torch.float32
        if compiled and not (torch.is_grad_enabled() or torch.compiler.is_exporting()):
            y = torch.from_numpy(self.packed().forward(x.contiguous().numpy()))
        else:
            y = self.terms(x).flatten(1) @ self.edge_weights().flatten(2).flatten(0, 1).T
        return y[:, : networks * outputs].unflatten(1, (networks, outputs)).transpose(0, 1)


class LinearLayer(EdgeLayer):
    """No KAN, but its control: each edge has a slope and a share of the intercept."""

    def __init__(self, networks: int, inputs: int, outputs: int) -> None:
        super().__init__(networks, inputs, outputs, 2)
        self.bound = inputs**-0.5

    def draw(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return {"weight": rng.uniform(-self.bound, self.bound, self.weight.shape)}

    def plain_terms(self, x: Tensor) -> Tensor:
        return torch.stack([x, torch.full_like(x, self.bound)], dim=-1)
