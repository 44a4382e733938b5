"""Ridge regression onto class indicators, from its normal equations alone."""

from math import inf, log
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg.lapack import dpotrf, dpotrs
from threadpoolctl import ThreadpoolController

from fedkanecoc.errors import RunError
from fedkanecoc.fitting.sums import STRIP, Sums
from fedkanecoc.seeds import generator

_STEP, _POWER_STEPS = 4, 10
# As shares of the rows' weight. Below the least, the float32 rounding of the sums would show.
_FIRST_PENALTY, _LEAST_PENALTY = 2**-12, 2**-19


class Fit(NamedTuple):
    surprise: float  # minus the log of the marginal likelihood, up to a constant
    penalty: float
    coefficients: np.ndarray  # classes x columns
    error: float  # the mean squared error of a row
    rows: float = 0  # their total weight
    top_eigenvalue: float = 0  # of the Gram matrix

    @property
    def explained(self) -> float:
        """The share of the targets' variance, as in R squared, if the classes weigh alike."""
        return max(0, 1 - self.error / (1 - 1 / len(self.coefficients)))


def solve(sums: Sums) -> Fit:
    """The fit whose penalty makes the training labels likeliest (MacKay's evidence).

    That needs no held-out rows. The penalty moves in steps, for as long as that helps.
    """
    by_class, weight = sums["by_class"].numpy(), float(sums["weight"])
    width = by_class.shape[1]
    gram, libraries = np.zeros((width, width)), ThreadpoolController().select(user_api="blas")

    def fit(penalty: float) -> Fit:
        for row in range(0, width, STRIP):
            gram[row : row + STRIP, row:] = sums[f"gram.{row}"].numpy()
        gram.flat[:: width + 1] += penalty
        with libraries.limit(limits=1):  # for the same rounding on any number of cores
            factor, failed = dpotrf(gram.T, lower=True, overwrite_a=True, clean=False)
            coefficients = dpotrs(factor, by_class.T, lower=True)[0].T
        residual = weight - np.sum(coefficients * by_class)
        if failed or not residual > 0:
            return Fit(inf, penalty, coefficients, inf)
        complexity = 2 * np.log(factor.diagonal()).sum() - width * log(penalty)
        error = float(residual - penalty * np.sum(coefficients**2)) / weight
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
    return best._replace(rows=weight, top_eigenvalue=_top_eigenvalue(sums, width))


def _top_eigenvalue(sums: Sums, width: int) -> float:
    """By power iteration, on the strips."""
    vector = torch.tensor(generator(0, "eigenvector").standard_normal(width))
    for _ in range(_POWER_STEPS):
        vector, product = vector / (vector.norm() or 1), torch.zeros_like(vector)
        for row in range(0, width, STRIP):
            strip, end = sums[f"gram.{row}"], row + STRIP
            product[row:end] += strip @ vector[row:]
            product[end:] += strip[:, STRIP:].T @ vector[row:end]
        vector = product
    return float(vector.norm())
