"""Placing the knots of a table's columns at their quantiles, from histograms alone.

The first histogram spans all numbers. Each later one divides the bins that hold the quantiles.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import ndtr, ndtri
from torch import Tensor

from fedkanecoc.features.columns import KNOTS, Columns

# From columns x edges to the rows in each bin, the two open ones included, and the standard
# deviation of the noise in those counts.
Count = Callable[[Tensor], tuple[Tensor, float]]

# Bins are divided on the scale asinh(x / _TINY), which is a logarithm that allows for a sign.
_TINY, _LARGEST = 1e-150, 700.0
FIRST_EDGES = 256
_SURELY_NOT_NOISE = 4  # standard deviations


class Search(NamedTuple):
    shares: np.ndarray  # of the rows below each quantile that is wanted
    edges: int  # of each histogram after the first
    histograms: int
    # Of the values' own spacing in the scores; the rest goes by rank. Ranks alone blur the gaps
    # between clusters, but leave least to do for an edge that has only a slope and one bend.
    linear_share: float


# With the least and the greatest value, or a rare yes would look like a constant no.
EXACT = Search(np.r_[1e-9, ndtr(np.linspace(-2.7, 2.7, KNOTS - 2)), 1 - 1e-9], 128, 5, 2 / 3)
NOISY = Search(ndtr(np.linspace(-1.8, 1.8, 9)), 18, 5, 0)


def place_knots(columns: Columns, count: Count, search: Search) -> None:
    edges = np.tile(np.linspace(-_LARGEST, _LARGEST, FIRST_EDGES), (columns.count, 1))
    counts, noise = count(_as_values(edges))
    known = [_Distribution(*pair, noise) for pair in zip(edges, counts.numpy(), strict=True)]
    for _ in range(search.histograms - 1):
        edges = np.stack([column.finer_edges(search) for column in known])
        counts, _ = count(_as_values(edges))
        for column, own_edges, own_counts in zip(known, edges, counts.numpy(), strict=True):
            column.add(own_edges, own_counts)
    parts = zip(*(column.mapping(search) for column in known), strict=True)
    knots, scores, slopes, mean, variance = (torch.tensor(np.array(part)) for part in parts)
    columns.knots.copy_(knots)
    columns.scores.copy_(scores)
    columns.slopes.copy_(slopes)
    columns.standardise(mean, variance)


class _Distribution:
    """Of one column: the share of the rows at or below each edge that has been asked about."""

    def __init__(self, edges: np.ndarray, counts: np.ndarray, noise: float) -> None:
        # Nearly all of the first bins are empty, and their noise would outweigh the rows.
        counts = np.where(counts >= min(_SURELY_NOT_NOISE * noise, counts.max()), counts, 0)
        self.edges = np.r_[edges[0] - 1, edges, edges[-1] + 1]
        self.below = np.r_[0, _cumulative_shares(counts), 1]

    def add(self, edges: np.ndarray, counts: np.ndarray) -> None:
        from scipy.optimize import isotonic_regression

        order = np.argsort(np.r_[self.edges, edges], kind="stable")
        below = np.r_[self.below, _cumulative_shares(counts)][order]
        self.edges, self.below = np.r_[self.edges, edges][order], isotonic_regression(below).x

    def finer_edges(self, search: Search) -> np.ndarray:
        bins = self._bins_of(search.shares)
        counts = np.bincount(np.arange(search.edges) % len(bins), minlength=len(bins))
        which = np.repeat(np.arange(len(bins)), counts)
        turn = np.arange(search.edges) - (counts.cumsum() - counts)[which]
        low, high = self.edges[bins[which]], self.edges[bins[which] + 1]
        return low + (high - low) * (turn + 1) / (counts[which] + 1)

    def mapping(self, search: Search) -> tuple[np.ndarray, np.ndarray, np.ndarray, float, float]:
        """The knots, scores and slopes of `Columns`, and the mean and variance of the result.
        A knot is the middle of a bin and has its middle rank, so equal values get that too."""
        bins, values = self._bins_of(search.shares), _as_values(self.edges).numpy()
        middles = _as_values((self.edges[:-1] + self.edges[1:]) / 2).numpy()
        knots, first = np.unique(middles[bins], return_index=True)
        scores = ndtri((self.below[bins] + self.below[bins + 1]) / 2)[first]
        weights = np.diff(self.below)
        if len(knots) == 1:  # a constant, from which any other value is far away
            between = np.zeros(0)
            before = after = 1e-3 / (values[bins[0] + 1] - values[bins[0]] + _TINY)
        else:
            scores += search.linear_share * (_standard_scores(knots, middles, weights) - scores)
            between = np.diff(scores) / np.diff(knots)
            before, after = (_tail_slope(knots[::way], scores[::way]) for way in (1, -1))
        of_bins = np.interp(middles, knots, scores)
        mean, spare = weights @ of_bins, KNOTS - len(knots)
        return (
            np.pad(knots, (0, spare), "edge"),
            np.pad(scores, (0, spare), "edge"),
            np.r_[before, between, np.full(spare + 1, after)],
            mean,
            weights @ (of_bins - mean) ** 2,
        )

    def _bins_of(self, shares: np.ndarray) -> np.ndarray:
        """The different bins that hold these quantiles, each by its lower edge."""
        return np.unique(self.below.searchsorted(shares).clip(1, len(self.edges) - 1) - 1)


def _tail_slope(knots: np.ndarray, scores: np.ndarray) -> float:
    """From the middle towards the first knot, but not up to it, since it may be wild."""
    outer, middle = len(knots) // 8, len(knots) // 2
    return (scores[middle] - scores[outer]) / (knots[middle] - knots[outer])


def _standard_scores(knots: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The knots in standard deviations from the mean. The two outermost may be wild, so the
    values are first cut back to their neighbours."""
    inner = knots[1:-1] if len(knots) > 8 else knots
    values = (values.clip(inner[0], inner[-1]) - inner[0]) / np.ptp(inner)
    places = (knots - inner[0]) / np.ptp(inner)
    mean = weights @ values
    return ((places - mean) / np.sqrt(weights @ (values - mean) ** 2)).clip(-4, 4)


def _cumulative_shares(counts: np.ndarray) -> np.ndarray:
    return (counts.cumsum()[:-1] / max(counts.sum(), 1)).clip(0, 1)


def _as_values(edges: np.ndarray) -> Tensor:
    return torch.from_numpy(np.sinh(edges) * _TINY)
