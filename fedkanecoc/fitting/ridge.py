"""Ridge regression onto class indicators, from its normal equations alone."""

from collections.abc import Iterator
from math import inf, isnan, log
from typing import NamedTuple

import numpy as np
import torch

from fedkanecoc import strips
from fedkanecoc.errors import RunError
from fedkanecoc.hardware import threads
from fedkanecoc.queries.normal_equations import WIDE, NormalEquations
from fedkanecoc.seeds import generator

_POWER_STEPS = 10
# The penalties to try, as shares of the rows' weight. Below these, the float32 rounding of the
# sums would show.
_FIRST_PENALTY, _LEAST_PENALTY, _MOST_PENALTY = 2**-12, 2**-18, 2**0
_STEP, _MOST_STEPS = 4, 10  # which span that range
_MOST_AT_ONCE = 4  # each takes a copy of the matrix
# Of the log evidence, per row. A penalty that is a step larger scored as well or better on
# validation rows if it cost no more than this, and it holds up better on another site's rows.
_TOLERANCE = 0.02
# Factoring in float32 disturbs the matrix by about 2^-23 of the length of its diagonal. A penalty
# must be this share of that length to drown it.
_LEAST_IN_FLOAT32 = 2**-18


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
    """`is_bend` marks the columns that take the penalty on bends. With several `workers`, it tries
    several penalties at once, each on one thread, so the result is the same."""

    def __init__(self, equations: NormalEquations, is_bend: np.ndarray, workers: int = 1) -> None:
        self.equations, self.is_bend = equations, is_bend
        self.by_class, self.weight = equations.by_class.numpy(), float(equations.weight)
        self._at_once = min(workers, _MOST_AT_ONCE) if equations.width > WIDE else 1
        self._fits: dict[Penalties, Fit] = {}

    def best_fit(self) -> Fit:
        """Under the penalties that make the training labels likeliest (MacKay's evidence), which
        needs no held-out rows. They move together for as long as that helps, and then apart."""
        first = Penalties(*[_FIRST_PENALTY * self.weight] * 2)
        best = self._descend(first, 1 / _STEP)
        if best.penalties == first:
            best = self._descend(first, _STEP)

        if self.is_bend.any():
            apart = [best.penalties.times(1 / step, step) for step in (_STEP, 1 / _STEP)]
            best = next((fit for fit in self._tried(apart) if self._is_better(fit, best)), best)

        for stronger in self._tried([best.penalties.times(_STEP, _STEP)]):
            if self._is_better(stronger, best, _TOLERANCE):
                return stronger
        return best

    def fit(self, penalties: Penalties) -> Fit:
        if penalties not in self._fits:
            self._fits[penalties] = self._solved(penalties)
        return self._fits[penalties]

    def factor(self, penalties: Penalties) -> strips.Strips | None:
        """Cholesky's, of the penalised Gram matrix. None if no rows could have that matrix."""
        equations = self.equations
        hides_rounding = min(penalties) >= _LEAST_IN_FLOAT32 * equations.diagonal().norm()
        in_float32 = equations.width > WIDE and hides_rounding
        gram = equations.strips(torch.float32 if in_float32 else torch.float64)
        by_column = torch.tensor(penalties.by_column(self.is_bend))
        for row, strip in gram.items():
            strip.diagonal().add_(by_column[row : row + len(strip)])
        return gram if strips.factor(gram) else None

    def _descend(self, start: Penalties, step: float) -> Fit:
        """Multiply both penalties by `step` for as long as that helps."""
        fits = self._tried([start.times(step**n, step**n) for n in range(_MOST_STEPS)])
        best = next(fits)
        for fit in fits:
            if not self._is_better(fit, best):
                break
            best = fit
        return best

    def _tried(self, candidates: list[Penalties]) -> Iterator[Fit]:
        """The fits of those that are in range, made no further ahead than there are workers."""
        least, most = _LEAST_PENALTY * self.weight, _MOST_PENALTY * self.weight
        candidates = [c for c in candidates if least <= min(c) and max(c) <= most]
        for start in range(0, len(candidates), self._at_once):
            with threads(self._at_once) as pool:
                fits = list(pool.map(self.fit, candidates[start : start + self._at_once]))
            yield from fits

    def _is_better(self, fit: Fit, best: Fit, tolerance: float = 0) -> bool:
        gain = best.neg_log_evidence - fit.neg_log_evidence
        # Where both have failed, only a larger penalty can help.
        return fit.penalty > best.penalty if isnan(gain) else gain > -tolerance * self.weight

    def _solved(self, penalties: Penalties) -> Fit:
        failed = Fit(inf, penalties, np.zeros_like(self.by_class), inf)
        factor = self.factor(penalties)
        if not factor:
            return failed
        coefficients = strips.solve(factor, self.equations.by_class).numpy()
        squares = float(self.equations.target_squares)
        residual = squares - np.sum(coefficients * self.by_class)
        if not residual > 0:
            return failed

        by_column = penalties.by_column(self.is_bend)
        log_determinant = 2 * float(strips.diagonal(factor).double().log().sum())
        complexity = log_determinant - np.log(by_column).sum()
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
        top_eigenvalue=_top_eigenvalue(solver.equations),
    )


def could_be_of_rows(equations: NormalEquations) -> bool:
    """Whether the Gram matrix is positive, and explains no more of the targets than there is."""
    in_float64 = equations.converted(torch.Tensor.double)
    solver = Solver(in_float64, np.zeros(equations.by_class.shape[1], bool))
    penalty = _STEP**2 * _LEAST_PENALTY * solver.weight
    return not penalty or solver.fit(Penalties(penalty, penalty)).neg_log_evidence < inf


def _top_eigenvalue(equations: NormalEquations) -> float:
    """By power iteration."""
    gram = equations.strips(torch.float32)
    vector = torch.tensor(generator(0, "eigenvector").standard_normal(equations.width)).float()
    for _ in range(_POWER_STEPS):
        vector = strips.multiply(gram, vector / (vector.norm() or 1))
    return float(vector.norm())
