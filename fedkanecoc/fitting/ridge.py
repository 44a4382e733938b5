"""Ridge regression onto class indicators, from its normal equations alone."""

from math import inf, log
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg.lapack import dpotrf, dpotrs
from threadpoolctl import ThreadpoolController

from fedkanecoc.errors import RunError
from fedkanecoc.queries.normal_equations import STRIP, NormalEquations
from fedkanecoc.seeds import generator

_POWER_STEPS = 10
# The penalties to try, as shares of the rows' weight. Below these, the float32 rounding of the
# sums would show.
_FIRST_PENALTY = 2**-12
_LARGER_PENALTIES = (2**-10, 2**-8, 2**-6, 2**-4, 2**-2)
_SMALLER_PENALTIES = (2**-14, 2**-16, 2**-18)


class Fit(NamedTuple):
    neg_log_evidence: float  # up to a constant
    penalty: float
    coefficients: np.ndarray  # classes x columns
    error: float  # the mean squared error of a row
    rows: float = 0  # their total weight
    top_eigenvalue: float = 0  # of the Gram matrix

    @property
    def explained(self) -> float:
        """The share of the targets' variance, as in R squared, if the classes weigh alike."""
        return max(0, 1 - self.error / (1 - 1 / len(self.coefficients)))


def solve(equations: NormalEquations) -> Fit:
    """The fit whose penalty makes the training labels likeliest (MacKay's evidence).

    That needs no held-out rows. The penalty moves up or down for as long as that helps.
    """
    by_class, weight = equations.by_class.numpy(), float(equations.weight)
    width = by_class.shape[1]
    gram, libraries = np.zeros((width, width)), ThreadpoolController().select(user_api="blas")

    def fit(penalty: float) -> Fit:
        for row, strip in equations.strips().items():
            gram[row : row + STRIP, row:] = strip.numpy()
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
    for candidates in (_LARGER_PENALTIES, _SMALLER_PENALTIES):
        for penalty in candidates:
            trial = fit(penalty * weight)
            if trial.neg_log_evidence > best.neg_log_evidence:
                break
            best = trial
        if best is not first:
            break
    if best.neg_log_evidence == inf:
        raise RunError("The clients' sums are not those of any rows, so they have no closed form.")
    return best._replace(rows=weight, top_eigenvalue=_top_eigenvalue(equations, width))


def _top_eigenvalue(equations: NormalEquations, width: int) -> float:
    """By power iteration, on the strips."""
    vector = torch.tensor(generator(0, "eigenvector").standard_normal(width))
    for _ in range(_POWER_STEPS):
        vector, product = vector / (vector.norm() or 1), torch.zeros_like(vector)
        for row, strip in equations.strips().items():
            end = row + STRIP
            product[row:end] += strip @ vector[row:]
            product[end:] += strip[:, STRIP:].T @ vector[row:end]
        vector = product
    return float(vector.norm())
