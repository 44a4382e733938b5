"""B-spline bases on a uniform grid over [-reach, reach], in closed form."""

from math import comb, factorial

import torch
from torch import Tensor

from fedkanecoc.hardware import cached_tensors


def bspline_bases(x: Tensor, grid: int, order: int, reach: float = 1) -> Tensor:
    """The `grid + order` bases at each value, along a new last axis.

    The grid has `order` more knots on each side, and every basis is zero beyond them. Only
    `order + 1` bases are non-zero in a cell, and they are the same polynomials in every cell.
    """
    cells = grid + 2 * order
    position = (x * (grid / 2 / reach) + (grid / 2 + order)).clamp(-1, cells).unsqueeze(-1)
    cell = position.detach().floor()
    within = position - cell
    *rest, values = cell_polynomials(order, x.dtype, x.device).unbind()
    for coefficients in reversed(rest):
        values = torch.addcmul(coefficients, values, within)
    # Bases that fall off either end land in a margin that is cut away. NaN stays NaN.
    slots = cell.nan_to_num().long() + torch.arange(1, order + 2, device=x.device)
    padded = x.new_zeros(*x.shape, cells + order + 2).scatter(-1, slots, values)
    return padded[..., order + 1 : cells + 1]


@cached_tensors
def cell_polynomials(order: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """For each power, lowest first, its coefficient in each of a cell's bases.

    The truncated-power form of the cardinal B-spline, expanded in exact integers.
    """

    def coefficient(power: int, piece: int) -> float:
        terms = (
            (-1) ** knot * comb(order + 1, knot) * (piece - knot) ** (order - power)
            for knot in range(piece + 1)
        )
        return comb(order, power) * sum(terms) / factorial(order)

    rows = [[coefficient(p, order - basis) for basis in range(order + 1)] for p in range(order + 1)]
    return torch.tensor(rows, dtype=dtype, device=device)
