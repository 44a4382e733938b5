"""Ridge regression onto class indicators, from its normal equations alone."""

from math import inf, isnan, log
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
_FIRST_PENALTY, _LEAST_PENALTY, _MOST_PENALTY = 2**-12, 2**-18, 2**0
_STEP = 4
# Of the log evidence, per row. A penalty that is a step larger scored as well or better on
# validation rows if it cost no more than this, and it holds up better on another site's rows.
_TOLERANCE = 0.02


class Penalties(NamedTuple):
    slopes: float
    bends: float

    def times(self, slopes: float, bends: float) -> "Penalties":
        return Penalties(self.slopes * slopes, self.bends * bends)

    def by_column(self, is_bend: np.ndarray) -> np.ndarray:
        return np.where(is_bend, self.bends, self.slopes)


class Fit(NamedTuple):
    neg_log_evidence: float  # up to a constant
    penalties: Penalties
    coefficients: np.ndarray  # classes x columns
    error: float  # the mean squared error of a row
    explained: float = 0  # the share of the targets' variance, as in R squared
    rows: float = 0  # their total weight
    top_eigenvalue: float = 0  # of the Gram matrix

    @property
    def penalty(self) -> float:
        return min(self.penalties)


class Solver:
    """`is_bend` marks the columns that take the penalty on bends."""

    def __init__(self, equations: NormalEquations, is_bend: np.ndarray) -> None:
        self.equations, self.is_bend = equations, is_bend
        self.by_class, self.weight = equations.by_class.numpy(), float(equations.weight)
        self._gram = np.zeros((len(is_bend), len(is_bend)))
        self._libraries = ThreadpoolController().select(user_api="blas")
        self._fits: dict[Penalties, Fit] = {}
        self._factored: Penalties | None = None

    def best_fit(self) -> Fit:
        """Under the penalties that make the training labels likeliest (MacKay's evidence), which
        needs no held-out rows. They move together for as long as that helps, and then apart."""
        best = self.fit(Penalties(*[_FIRST_PENALTY * self.weight] * 2))
        for step in (_STEP, 1 / _STEP):
            while self._is_better(trial := best.penalties.times(step, step), best):
                best = self.fit(trial)
        for step in (_STEP, 1 / _STEP) if self.is_bend.any() else ():
            if self._is_better(trial := best.penalties.times(1 / step, step), best):
                best = self.fit(trial)
                break

        stronger = best.penalties.times(_STEP, _STEP)
        return self.fit(stronger) if self._is_better(stronger, best, _TOLERANCE) else best

    def fit(self, penalties: Penalties) -> Fit:
        if penalties not in self._fits:
            self._fits[penalties] = self._solved(penalties)
        return self._fits[penalties]

    def divide(self, penalties: Penalties, vectors: np.ndarray) -> np.ndarray:
        """Each row of `vectors` by the penalised Gram matrix. NaN if no rows could have that."""
        gram = self._gram
        with self._libraries.limit(limits=1):  # for the same rounding on any number of cores
            if penalties != self._factored:
                for row, strip in self.equations.strips().items():
                    gram[row : row + STRIP, row:] = strip.numpy()
                gram.flat[:: len(gram) + 1] += penalties.by_column(self.is_bend)
                self._factored = penalties
                if dpotrf(gram.T, lower=True, overwrite_a=True, clean=False)[1]:
                    gram[0, 0] = np.nan
            return dpotrs(gram.T, vectors.T, lower=True)[0].T

    def _is_better(self, penalties: Penalties, best: Fit, tolerance: float = 0) -> bool:
        if not all(_LEAST_PENALTY <= p / self.weight <= _MOST_PENALTY for p in penalties):
            return False
        gain = best.neg_log_evidence - self.fit(penalties).neg_log_evidence
        # Where both have failed, only a larger penalty can help.
        return min(penalties) > best.penalty if isnan(gain) else gain > -tolerance * self.weight

    def _solved(self, penalties: Penalties) -> Fit:
        coefficients, by_column = (
            self.divide(penalties, self.by_class),
            penalties.by_column(self.is_bend),
        )
        squares = float(self.equations.target_squares)
        residual = squares - np.sum(coefficients * self.by_class)
        if not residual > 0:
            return Fit(inf, penalties, coefficients, inf)

        complexity = 2 * np.log(self._gram.diagonal()).sum() - np.log(by_column).sum()
        error = float(residual - np.sum(by_column * coefficients**2))
        return Fit(
            self.weight * log(residual) + complexity, penalties, coefficients, error / squares
        )


def solve(solver: Solver, penalties: Penalties | None = None, is_centred: bool = False) -> Fit:
    """Under these penalties, or the best ones. The targets are indicators of classes that weigh
    alike, unless they are centred."""
    fit = solver.fit(penalties) if penalties else solver.best_fit()
    if fit.neg_log_evidence == inf:
        raise RunError("The clients' sums are not those of any rows, so they have no closed form.")
    variance = 1 if is_centred else 1 - 1 / len(fit.coefficients)
    return fit._replace(
        explained=max(0, 1 - fit.error / variance),
        rows=solver.weight,
        top_eigenvalue=_top_eigenvalue(solver.equations, len(solver.is_bend)),
    )


def could_be_of_rows(equations: NormalEquations) -> bool:
    """Whether the Gram matrix is positive, and explains no more of the targets than there is."""
    in_float64 = equations.converted(torch.Tensor.double)
    solver = Solver(in_float64, np.zeros(equations.by_class.shape[1], bool))
    penalty = _STEP**2 * _LEAST_PENALTY * solver.weight
    return not penalty or solver.fit(Penalties(penalty, penalty)).neg_log_evidence < inf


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
