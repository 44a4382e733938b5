"""The small layers after the first, and the loss.

x, y            rows x (networks * width), perhaps with spare columns
edges           networks x outputs x (inputs * terms)
terms, slopes   networks x rows x (inputs * terms): each term at its input, and its derivative
"""

import numpy as np

from fedkanecoc.kernels.compilation import kernel
from fedkanecoc.kernels.lanes import compiled

_summing = kernel(error_model="numpy", fastmath={"contract", "reassoc"})
_ZERO, _ONE = np.float32(0), np.float32(1)


@compiled
def spline_terms(
    x: np.ndarray,
    polynomials: np.ndarray,
    centres: np.ndarray,
    reach: float,
    terms: np.ndarray,
    slopes: np.ndarray,
) -> None:
    """As `bspline_bases`, whose `polynomials` these are, followed by SiLU."""
    count, order = len(centres), len(polynomials) - 1
    grid, inputs = count - 1 - order, terms.shape[2] // count
    stretch, middle = np.float32(grid / 2 / reach), np.float32(grid / 2 + order)
    slopes[:] = 0
    for n in range(len(terms)):
        for r in range(len(x)):
            for i in range(inputs):
                value, at = x[r, n * inputs + i], i * count
                for t in range(count):
                    terms[n, r, at + t] = -centres[t]
                gate = _ONE / (_ONE + np.exp(-value))
                terms[n, r, at + count - 1] += value * gate
                slopes[n, r, at + count - 1] = gate * (_ONE + value * (_ONE - gate))
                position = value * stretch + middle
                if not 0 <= position < grid + 2 * order:
                    continue
                cell = int(position)
                within = position - np.float32(cell)
                for basis in range(max(0, order - cell), min(order + 1, grid + 2 * order - cell)):
                    term, slope = polynomials[order, basis], _ZERO
                    for power in range(order - 1, -1, -1):
                        term, slope = (
                            term * within + polynomials[power, basis],
                            slope * within + term,
                        )
                    terms[n, r, at + cell - order + basis] += term
                    slopes[n, r, at + cell - order + basis] = slope * stretch


@_summing
def forward(edges: np.ndarray, terms: np.ndarray, y: np.ndarray) -> None:
    networks, outputs, size = edges.shape
    for n in range(networks):
        for r in range(len(y)):
            for o in range(outputs):
                total = _ZERO
                for j in range(size):
                    total += edges[n, o, j] * terms[n, r, j]
                y[r, n * outputs + o] = total


@_summing
def backward(
    edges: np.ndarray,
    terms: np.ndarray,
    slopes: np.ndarray,
    y: np.ndarray,
    x: np.ndarray,
    count: int,
) -> np.ndarray:
    """From the gradients in `y`, write the inputs' into `x`, and give the edges'."""
    networks, outputs, size = edges.shape
    of_edges, of_terms = np.zeros_like(edges), np.empty(size, np.float32)
    for n in range(networks):
        for r in range(len(y)):
            of_terms[:] = 0
            for o in range(outputs):
                gradient = y[r, n * outputs + o]
                for j in range(size):
                    of_edges[n, o, j] += gradient * terms[n, r, j]
                    of_terms[j] += gradient * edges[n, o, j] * slopes[n, r, j]
            for i in range(size // count):
                total = _ZERO
                for t in range(count):
                    total += of_terms[np.uintp(i * count + t)]
                x[r, n * (size // count) + i] = total
    return of_edges


@compiled
def cross_entropy(
    y: np.ndarray,
    labels: np.ndarray,
    targets: np.ndarray,
    offset: np.ndarray,
    class_weights: np.ndarray,
    softmax: bool,
) -> float:
    """The mean weighted loss of the logits in `y`, which become its gradients."""
    total, count = 0.0, len(offset)
    for r in range(len(y)):
        weight = class_weights[labels[r]] / np.float32(len(y))
        top, odds = np.float32(-np.inf), _ZERO
        for j in range(count):
            y[r, j] += offset[j]
            top = max(top, y[r, j])
        if softmax:
            for j in range(count):
                odds += np.exp(y[r, j] - top)
            total += weight * (top + np.log(odds))
        for j in range(count):
            logit, target = y[r, j], np.float32(targets[labels[r], j] > 0)
            if softmax:
                chance = np.exp(logit - top) / odds
            else:
                small = np.exp(-min(abs(logit), np.float32(60)))  # no denormals
                chance = (_ONE if logit > 0 else small) / (_ONE + small)
                total += weight * (max(logit, _ZERO) + np.log(_ONE + small))
            total -= weight * target * logit
            y[r, j] = logit if np.isnan(logit) else weight * (chance - target)
    return total
