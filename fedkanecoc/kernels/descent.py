"""One step of SGD or Adam, for a number or for lanes."""

from typing import Any

import numpy as np

from fedkanecoc.kernels.lanes import compiled, root

Step = tuple[np.float32, ...]  # size, beta1, beta2, epsilon

_ONE = np.float32(1)
_TINY = np.float32(1e-28)


@compiled
def adam(weight: Any, mean: Any, square: Any, gradient: Any, step: Step) -> tuple[Any, Any, Any]:
    size, beta1, beta2, epsilon = step
    # An idle moment would decay into denormals, which are slow. Adding rounds those away.
    mean = mean * beta1 + gradient * (_ONE - beta1) + _TINY - _TINY
    square = square * beta2 + gradient * gradient * (_ONE - beta2)
    return weight - mean * size / (root(square) + epsilon), mean, square


@compiled
def descend(weights: np.ndarray, moments: np.ndarray, gradients: np.ndarray, step: Step) -> None:
    """On flat arrays. Without `moments` it is SGD."""
    for i in range(len(weights)):
        if moments.size:
            m, v = moments[0, i], moments[1, i]
            weights[i], moments[0, i], moments[1, i] = adam(weights[i], m, v, gradients[i], step)
        else:
            weights[i] -= step[0] * gradients[i]
