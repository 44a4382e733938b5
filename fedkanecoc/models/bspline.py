"""The B-spline KAN layer. Shapes are as in `edges`."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedkanecoc.hardware import cached_tensors
from fedkanecoc.models.edges import EdgeLayer, on_grid
from fedkanecoc.models.splines import bspline_bases


class BSplineLayer(EdgeLayer):
    """`y_o = sum_i base_oi SiLU(x_i) + sum_i scale_oi sum_j coef_oij B_j(x_i)`.

    An edge's weights are its spline coefficients, then its base weight. Without `scale` the
    layer is linear in them, so averaging weights averages the edge functions. The grid spans
    [-reach, reach]. `centred` takes from each term its mean over [-1, 1].
    """

    def __init__(
        self,
        networks: int,
        inputs: int,
        outputs: int,
        *,
        grid: int = 5,
        order: int = 3,
        reach: float = 1,
        scale: bool = False,
        centred: bool = False,
    ) -> None:
        super().__init__(networks, inputs, outputs, grid + order + 1)
        self.grid, self.order, self.reach, self.centred = grid, order, reach, centred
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

    def plain_terms(self, x: Tensor) -> Tensor:
        return _terms(x, self.grid, self.order, self.reach)

    def plain_table(self) -> Tensor:
        return self._tables()[0]

    def centres(self) -> Tensor:
        return self._tables()[1] if self.centred else super().centres()

    def fitted_directions(self) -> Tensor:
        """The splines, which on the grid can stand in for SiLU. Centred ones sum to zero, so
        one direction among them does nothing."""
        splines = self.grid + self.order
        ones = torch.ones(splines, 1, dtype=torch.float64)
        directions = torch.linalg.qr(ones, mode="complete").Q[:, int(self.centred) :]
        return functional.pad(directions, (0, 0, 0, 1))

    def edge_weights(self) -> Tensor:
        """`weight`, with `scale` multiplied into the spline coefficients."""
        if self.scale is None:
            return self.weight
        coefficients, base = self.weight.split(self.grid + self.order, dim=-1)
        return torch.cat([coefficients * self.scale.unsqueeze(-1), base], dim=-1)

    def _tables(self) -> tuple[Tensor, Tensor]:
        return _tables(self.grid, self.order, self.reach, self.weight.dtype, self.weight.device)


def _terms(x: Tensor, grid: int, order: int, reach: float) -> Tensor:
    bases = bspline_bases(x, grid, order, reach)
    return torch.cat([bases, functional.silu(x).unsqueeze(-1)], dim=-1)


@cached_tensors
def _tables(
    grid: int, order: int, reach: float, dtype: torch.dtype, device: torch.device
) -> tuple[Tensor, Tensor]:
    """The terms of each pixel value, and their means."""
    table = _terms(on_grid(torch.arange(256, dtype=torch.float64)), grid, order, reach)
    return table.to(device, dtype), table.mean(0).to(device, dtype)
