"""Many SGD steps of a one-layer bank in one call.

Such a step is so short that its thread would spend a fifth of its time waiting to get the
interpreter lock back.
"""

from typing import Any

import numpy as np

from fedkanecoc.kernels.descent import Step
from fedkanecoc.kernels.first_layer import Correction, Table, Width, forward, update
from fedkanecoc.kernels.lanes import compiled
from fedkanecoc.kernels.later_layers import cross_entropy


@compiled
def sgd_steps(
    weights: np.ndarray,
    table: Table,
    scratch: np.ndarray,
    width: Width,
    x: np.ndarray,
    labels: np.ndarray,
    y: np.ndarray,
    loss: tuple[Any, ...],
    step: Step,
    correction: Correction,
) -> float:
    """In batches of as many rows as `y` has. Gives the sum of the rows' losses."""
    total, no_moments = 0.0, np.zeros(0, np.float32)
    for start in range(0, len(x), len(y)):
        batch = x[start : start + len(y)]
        logits = y[: len(batch)]
        forward(weights, table, batch, logits, scratch, width)
        total += cross_entropy(logits, labels[start:], *loss) * len(batch)
        update(
            weights, no_moments, True, True, table, batch, logits, scratch, step, correction, width
        )
    return total
