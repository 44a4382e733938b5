"""Keeping a model from learning a site's mix of classes from the look of its images.

Weighing rows does little for that, since a closed form with many columns fits each row whatever its
weight. So a class that is rare at a site gets a larger target there.
"""

import numpy as np

_EXTRA_ROWS, _MOST = 3, 3.0


def target_sizes(labels: np.ndarray, class_weights: np.ndarray) -> np.ndarray:
    """For each of a site's rows: the root of how much rarer its class is there than in all rows."""
    counts = np.bincount(labels, minlength=len(class_weights)) * class_weights + _EXTRA_ROWS
    return np.sqrt(counts.mean() / counts).clip(max=_MOST)[labels]
