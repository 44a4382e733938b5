"""Halving the spline intervals without changing any edge function.

A B-spline is exactly a binomial sum of `order + 2` splines of half its width. Those near the
ends lie outside the grid. The first layer's inputs never go there, so it drops them. A later
layer's may, so its grid grows to hold them.
"""

from dataclasses import replace
from math import comb

import torch
from torch import Tensor

from fedkanecoc.models.spec import ModelSpec

_FIRST_LAYER = "bank.layers.0.weight"


def later_grid(spec: ModelSpec) -> dict[str, float]:
    """The `grid` and `reach` of the layers after the first."""
    intervals, margin = spec.grid << spec.refinements, spec.order * (2**spec.refinements - 1)
    return {"grid": intervals + 2 * margin, "reach": 1 + 2 * margin / intervals}


def refine(spec: ModelSpec, weights: dict[str, Tensor]) -> tuple[ModelSpec, dict[str, Tensor]]:
    """The same B-spline model, with twice the intervals."""
    finer = {}
    for name, weight in weights.items():
        halves = _subdivision(weight.shape[-1] - 1, spec.order)
        if name == _FIRST_LAYER:
            halves = halves[:, spec.order : -spec.order]
        finer[name] = weight @ torch.block_diag(halves, torch.ones(1)).to(weight)
    return replace(spec, refinements=spec.refinements + 1), finer


def _subdivision(splines: int, order: int) -> Tensor:
    """Coarse splines x fine splines."""
    shares = torch.tensor([comb(order + 1, k) / 2**order for k in range(order + 2)])
    matrix = torch.zeros(splines, 2 * splines + order)
    for spline, row in enumerate(matrix):
        row[2 * spline : 2 * spline + order + 2] = shares
    return matrix
