"""Aggregators that a few bad clients cannot steer, bit by bit.

They hold all of a round's updates, and count every client alike, since a weight is only a claim.
A rule takes clients x numbers, the changes that they made to one bit, and how many may be bad.
"""

from collections.abc import Callable

import numpy as np
import torch

from fedkanecoc.algorithms.aggregation import Update
from fedkanecoc.models.model import Weights
from fedkanecoc.shares import FEWEST_ROBUST_UPDATES, count_bad

Combine = Callable[[np.ndarray, int], np.ndarray]


def median(changes: np.ndarray, bad: int) -> np.ndarray:
    """Of each number (Yin et al. 2018)."""
    return trimmed_mean(changes, (len(changes) - 1) // 2)


def trimmed_mean(changes: np.ndarray, bad: int) -> np.ndarray:
    """Of each number, without its `bad` largest and smallest values (Yin et al. 2018)."""
    return np.sort(changes, axis=0)[bad : len(changes) - bad].mean(axis=0)


def krum(changes: np.ndarray, bad: int) -> np.ndarray:
    """The change that lies closest to its n - bad - 2 neighbours (Blanchard et al. 2017)."""
    return changes[_most_central(changes, bad)[0]]


def multi_krum(changes: np.ndarray, bad: int) -> np.ndarray:
    """The mean of all but the `bad` that Krum ranks last."""
    return changes[_most_central(changes, bad)[: len(changes) - bad]].mean(axis=0)


def clipped_mean(changes: np.ndarray, bad: int) -> np.ndarray:
    """The mean, once no change is longer than the median one."""
    lengths = np.linalg.norm(changes, axis=1)
    bound = np.median(lengths)
    factors = np.divide(bound, lengths, where=lengths > bound, out=np.ones_like(lengths))
    return factors @ changes / len(changes)


RULES: dict[str, Combine] = {
    rule.__name__.replace("_", "-"): rule
    for rule in (median, trimmed_mean, krum, multi_krum, clipped_mean)
}


class RobustAggregator:
    def __init__(self, combine: Combine, bad_share: float, current: Weights) -> None:
        self.combine, self.bad_share, self.current = combine, bad_share, current
        self.updates: list[Update] = []

    def add(self, update: Update) -> None:
        self.updates.append(update)

    def result(self) -> Weights:
        result = {name: tensor.clone() for name, tensor in self.current.items()}
        sizes = [tensor[0].numel() for tensor in result.values()]
        for bit in range(len(self.updates[0].bit_weights) if self.updates else 0):
            sent = [self._flat(u.weights, bit) for u in self.updates if u.bit_weights[bit] > 0]
            if len(sent) < FEWEST_ROBUST_UPDATES:  # the bit keeps its weights
                continue
            start = self._flat(self.current, bit)
            change = self.combine(np.stack(sent) - start, count_bad(len(sent), self.bad_share))
            parts = torch.from_numpy(start + change).split(sizes)
            for tensor, part in zip(result.values(), parts, strict=True):
                tensor[bit] = part.view_as(tensor[bit])
        return result

    def _flat(self, weights: Weights, bit: int) -> np.ndarray:
        """In float64, where the square of no float32 overflows."""
        return np.concatenate([weights[name][bit].flatten() for name in self.current], dtype=float)


def _most_central(changes: np.ndarray, bad: int) -> np.ndarray:
    from scipy.spatial.distance import pdist, squareform

    distances = np.sort(squareform(pdist(changes, "sqeuclidean")), axis=1)
    neighbours = max(1, len(changes) - bad - 2)
    return distances[:, 1 : 1 + neighbours].sum(axis=1).argsort(kind="stable")
