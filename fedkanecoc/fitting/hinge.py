"""Refining the closed form under a squared hinge loss, in a few exchanges.

Least squares spends columns on holding the easy rows at their targets. The hinge lets those go, so
a few hundred columns do as well as thousands. The Gram matrix is near that loss's curvature, which
is why so few steps are needed.
"""

from collections.abc import Callable
from math import isclose

import torch
from torch import Tensor

from fedkanecoc import strips
from fedkanecoc.fitting.ridge import Fit, Solver
from fedkanecoc.queries.hinge import HingeSums

_PENALTY_SHARE = 0.25  # of the ridge penalty, since about that share of the errors is left


def refined(fit: Fit, solver: Solver, ask: Callable[[Tensor], HingeSums], steps: int) -> Tensor:
    """Classes x columns: the best of the coefficients that L-BFGS has asked about."""
    penalty = _PENALTY_SHARE * torch.tensor(fit.penalties.by_column(solver.is_bend))
    factor = solver.factor(fit.penalties)
    assert factor
    best = trial = torch.tensor(fit.coefficients)
    least_loss, best_gradient = torch.inf, None
    history: list[tuple[Tensor, Tensor]] = []

    for _ in range(steps):
        sums = ask(trial)
        if not isclose(sums.weight, solver.weight, rel_tol=1e-9):
            break  # a client has left or joined, and the losses cannot be compared
        loss = float(sums.squares + (penalty * trial.square()).sum())
        gradient = sums.gradient + penalty * trial
        if best_gradient is not None:
            step, change = trial - best, gradient - best_gradient
            if _dot(step, change) <= 0:  # which for a convex loss leaves only rounding
                break
            history.append((step, change))
        if loss < least_loss:
            best, least_loss, best_gradient = trial, loss, gradient
        assert best_gradient is not None
        trial = best - _newton_step(best_gradient, history, factor)
    return best


def _newton_step(
    gradient: Tensor, history: list[tuple[Tensor, Tensor]], factor: strips.Strips
) -> Tensor:
    """The gradient divided by the curvature, by the two loops of L-BFGS (Nocedal 1980). `history`
    has each step with its change of the gradient, and `factor` is of the first guess."""
    shares = []
    for step, change in reversed(history):
        shares.append(_dot(step, gradient) / _dot(step, change))
        gradient = gradient - shares[-1] * change

    result = strips.solve(factor, gradient)
    if history:
        step, change = history[-1]
        result *= _dot(step, change) / _dot(change, strips.solve(factor, change))

    for (step, change), share in zip(history, reversed(shares), strict=True):
        result += (share - _dot(change, result) / _dot(step, change)) * step
    return result


def _dot(a: Tensor, b: Tensor) -> float:
    return float((a * b).sum())
