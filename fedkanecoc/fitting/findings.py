"""The closed form for several findings a row, of which some may not be known."""

import numpy as np
import torch

from fedkanecoc import strips
from fedkanecoc.federation.base import Federation
from fedkanecoc.fitting.ridge import Fit, Solver
from fedkanecoc.models.model import Model
from fedkanecoc.queries.normal_equations import MultiplyKnown

MOST_EXCHANGES, _CLOSE_ENOUGH = 15, 1e-5


def on_known_rows(fit: Fit, solver: Solver, model: Model, federation: Federation) -> np.ndarray:
    """Findings x columns: each one's ridge regression on only the rows for which it is known.

    That takes a Gram matrix for each finding. Conjugate gradients need only its products with
    vectors, and the Gram matrix of all rows is so near that a few of those are enough.
    """
    penalty, factor = fit.penalties.by_column(solver.is_bend), solver.factor(fit.penalties)
    assert factor

    def divide(vectors: np.ndarray) -> np.ndarray:
        return strips.solve(factor, torch.from_numpy(vectors)).numpy()

    solution, residual = np.zeros_like(fit.coefficients), solver.by_class.copy()
    direction = divide(residual)
    size = first_size = _dots(residual, direction)

    for _ in range(MOST_EXCHANGES):
        query = MultiplyKnown(torch.tensor(direction))
        product = federation.total(query, model).products.numpy() + penalty * direction
        step = size / _dots(direction, product)
        solution, residual = solution + step * direction, residual - step * product

        preconditioned = divide(residual)
        size, previous = _dots(residual, preconditioned), size
        if (size <= _CLOSE_ENOUGH * first_size).all():
            break
        direction = preconditioned + size / previous * direction
    return solution


def _dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.sum(a * b, axis=1, keepdims=True).clip(1e-300)
