"""The B-spline KAN layer, as a stack of independent networks.

A layer takes rows x inputs, which all networks share, or networks x rows x inputs, and gives
networks x rows x outputs. Every parameter has the network as its first axis.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedkanecoc.models.splines import bspline_bases


def on_grid(pixels: Tensor) -> Tensor:
    """8-bit pixels mapped onto [-1, 1]."""
    return pixels / 127.5 - 1


class BSplineLayer(nn.Module):
    """`y_o = sum_i base_oi SiLU(x_i) + sum_i scale_oi sum_j coef_oij B_j(x_i)`.

    `weight` is networks x outputs x inputs x terms: an edge's spline coefficients, then its
    base weight. Without `scale` the layer is linear in `weight`, so averaging weights averages
    the edge functions. `centred` takes from each term its mean over the grid.
    """

    def __init__(
        self,
        networks: int,
        inputs: int,
        outputs: int,
        *,
        grid: int = 5,
        order: int = 3,
        scale: bool = False,
        centred: bool = False,
    ) -> None:
        super().__init__()
        self.grid, self.order, self.centred = grid, order, centred
        self.weight = nn.Parameter(torch.empty(networks, outputs, inputs, grid + order + 1))
        self.scale = nn.Parameter(torch.empty(networks, outputs, inputs)) if scale else None

    def draw(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Starting weights: small noise at the knots, and the least spline through it."""
        edges = self.weight.shape[:-1]
        bound = edges[-1] ** -0.5
        knots = torch.linspace(-1, 1, self.grid + 1, dtype=torch.float64)
        through = np.linalg.pinv(bspline_bases(knots, self.grid, self.order).numpy())
        noise = rng.uniform(-0.05, 0.05, (*edges, self.grid + 1)) / self.grid
        base = rng.uniform(-bound, bound, (*edges, 1))
        weights = {"weight": np.concatenate([noise @ through.T, base], axis=-1)}
        if self.scale is not None:
            weights["scale"] = rng.uniform(-bound, bound, edges)
        return weights

    def terms(self, x: Tensor) -> Tensor:
        """What the weights multiply, along a new last axis."""
        terms = _terms(x, self.grid, self.order)
        if self.centred:
            return terms - _pixel_terms(self.grid, self.order, False, x.dtype, x.device).mean(0)
        return terms

    def pixel_table(self) -> Tensor:
        """A pixel has 256 values, so its terms are an exact table."""
        weight = self.weight
        return _pixel_terms(self.grid, self.order, self.centred, weight.dtype, weight.device)

    def edge_weights(self) -> Tensor:
        """`weight`, with `scale` multiplied into the spline coefficients."""
        if self.scale is None:
            return self.weight
        coefficients, base = self.weight.split(self.grid + self.order, dim=-1)
        return torch.cat([coefficients * self.scale.unsqueeze(-1), base], dim=-1)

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


def _terms(x: Tensor, grid: int, order: int) -> Tensor:
    return torch.cat([bspline_bases(x, grid, order), functional.silu(x).unsqueeze(-1)], dim=-1)


@cache
def _pixel_terms(
    grid: int, order: int, centred: bool, dtype: torch.dtype, device: torch.device
) -> Tensor:
    table = _terms(on_grid(torch.arange(256, dtype=torch.float64)), grid, order)
    return (table - table.mean(0) if centred else table).to(device, dtype)
