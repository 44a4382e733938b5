"""Ridge regression onto class indicators, from its normal equations alone."""

from math import inf, log
from typing import NamedTuple

import torch
from torch import Tensor

from fedkanecoc.errors import RunError
from fedkanecoc.fitting.sums import STRIP, Sums

_STEP = 4
# As shares of the rows' weight. Below the least, the float32 rounding of the sums would show.
_FIRST_PENALTY, _LEAST_PENALTY = 2**-12, 2**-19


class Fit(NamedTuple):
    surprise: float  # minus the log of the marginal likelihood, up to a constant
    penalty: float
    coefficients: Tensor  # classes x columns
    error: float  # the mean squared error of a row


def solve(sums: Sums) -> Fit:
    """The fit whose penalty makes the training labels likeliest (MacKay's evidence).

    That needs no held-out rows. The penalty moves in steps, for as long as that helps.
    """
    by_class, weight = sums["by_class"], float(sums["weight"])
    width = by_class.shape[1]
    gram = by_class.new_zeros(width, width)
    for row in range(0, width, STRIP):
        gram[row : row + STRIP, row:] = sums[f"gram.{row}"]
    diagonal = gram.diagonal().clone()

    def fit(penalty: float) -> Fit:
        torch.add(diagonal, penalty, out=gram.diagonal())
        factor, failed = torch.linalg.cholesky_ex(gram.mT)
        coefficients = torch.cholesky_solve(by_class.T, factor).T
        residual = weight - float((coefficients * by_class).sum())
        if failed or not residual > 0:
            return Fit(inf, penalty, coefficients, inf)
        complexity = 2 * float(factor.diagonal().log().sum()) - width * log(penalty)
        error = (residual - penalty * float(coefficients.square().sum())) / weight
        return Fit(weight * log(residual) + complexity, penalty, coefficients, error)

    first = best = fit(_FIRST_PENALTY * weight)
    for step in (_STEP, 1 / _STEP):
        while _LEAST_PENALTY < (penalty := best.penalty * step) / weight < 1:
            if (further := fit(penalty)).surprise > best.surprise:
                break
            best = further
        if best is not first:
            break
    if best.surprise == inf:
        raise RunError("The clients' sums are not those of any rows, so they have no closed form.")
    return best
