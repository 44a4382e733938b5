"""A single layer as a linear model: the columns that its coefficients multiply."""

import torch
from torch import Tensor
from torch.nn import functional

from fedkanecoc.features.symmetries import rings
from fedkanecoc.models.edges import EdgeLayer
from fedkanecoc.models.model import Model

_STIFFNESS, _BEND = 30, 0.4  # chosen on validation splits


class Design:
    """A column for each input and each fitted direction of its edge.

    Where an image has no up or left, the pixels of a ring around its centre share one edge, and
    so their columns. That leaves few enough unknowns for a fine grid.

    `smoothest` keeps only an edge's slope and one bend, since noise grows with every column.
    """

    def __init__(self, model: Model, smoothest: bool = False) -> None:
        assert model.bank
        [layer] = model.bank.layers
        assert isinstance(layer, EdgeLayer)
        spec, device = model.spec, model.device
        self.directions = layer.fitted_directions().to(device)
        if smoothest and spec.kan == "bspline":
            self.directions = _slope_and_bend(len(self.directions) - 1).to(device)
        elif spec.columns and spec.kan == "bspline":
            self.directions = _smoothed(self.directions, spec.grid)
        self.table = (layer.plain_table() - layer.centres()).double() @ self.directions
        self.tied = spec.symmetric and not model.features
        self.groups = (
            rings(spec.shape, device) if self.tied else torch.arange(spec.inputs, device=device)
        )
        self.shares = self.groups.bincount().double().rsqrt().unsqueeze(1)  # keeps them orthonormal
        self.width = len(self.shares) * self.table.shape[1]

    def columns(self, inputs: Tensor) -> Tensor:
        if not self.tied:
            return functional.embedding(inputs.int(), self.table).flatten(1)
        # By each ring's histogram, since whole numbers add up alike in any order.
        counts = self.table.new_zeros(len(inputs), len(self.shares) * len(self.table))
        counts.scatter_add_(
            1, self.groups * len(self.table) + inputs, counts.new_ones(inputs.shape)
        )
        return (counts.unflatten(1, (len(self.shares), -1)) @ self.table * self.shares).flatten(1)

    def edge_weights(self, solution: Tensor) -> Tensor:
        """From outputs x columns to outputs x inputs x terms."""
        by_group = solution.unflatten(1, (len(self.shares), -1)) * self.shares
        return by_group[:, self.groups] @ self.directions.T


def _smoothed(directions: Tensor, grid: int) -> Tensor:
    """Rescaled so that the ridge penalty falls harder on bends than on slopes, as a P-spline's
    does. A table has few rows, and its effects are mostly smooth."""
    bends = directions[:-1].diff(2, dim=0)
    costs, axes = torch.linalg.eigh(bends.T @ bends * _STIFFNESS * (grid / 4) ** 4)
    return directions @ (axes * (1 + costs).rsqrt()) @ axes.T


def _slope_and_bend(splines: int) -> Tensor:
    x = torch.linspace(-1, 1, splines, dtype=torch.float64)
    return functional.pad(torch.stack([x, _BEND * (1 - x * x)], dim=1), (0, 0, 0, 1))
