"""What a model makes of examples that may be framed in several ways, or be of something else."""

from typing import NamedTuple, TypeVar

import numpy as np
from torch import Tensor

Array = TypeVar("Array", np.ndarray, Tensor)

_PRESUMPTION = 1.2  # how much nearer another framing must be, to be taken instead of the first
_RIVALRY = 1.3  # how much farther one may be, and still cast doubt
_TRUST = 0.1  # keeps the order of the classes, and leaves at most 0.55 for one of two


class Reading(NamedTuple):
    examples: np.ndarray  # each in the framing that was taken
    logits: np.ndarray
    unfamiliar: np.ndarray  # whether it is unlike the training rows
    doubtful: np.ndarray  # that, or another framing is about as likely and gives another class

    def discounted(self, probabilities: np.ndarray) -> np.ndarray:
        """Nearly even for the doubtful examples."""
        return np.where(self.doubtful[:, None], towards_even(probabilities), probabilities)


def towards_even(probabilities: Array) -> Array:
    even = 1 / probabilities.shape[1]
    return even + _TRUST * (probabilities - even)


def choose_framing(distances: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From rows x framings: the framing to take, and whether it has a rival."""
    weighted = distances.copy()
    weighted[:, 0] /= _PRESUMPTION
    taken = weighted.argmin(axis=1)
    as_near = weighted < _RIVALRY * weighted.min(axis=1, keepdims=True)
    disagree = classes != np.take_along_axis(classes, taken[:, None], axis=1)
    return taken, (as_near & disagree).any(axis=1)
