"""A table's columns, in whatever units and of whatever distribution."""

import numpy as np
import torch
from torch import Tensor

from fedkanecoc.features.stage import FeatureStage

KNOTS = 33

_CELLS_PER_PASS = 2**20


class Columns(FeatureStage):
    """Maps each column through knots at its quantiles, onto scores that rise with their rank. So a
    wild cell or a long tail cannot squeeze the other rows into one level.

    The map runs straight from knot to knot, and goes on beyond the first and the last.
    """

    knots: Tensor  # columns x knots, ascending
    scores: Tensor  # at the knots
    slopes: Tensor  # before each knot, and after the last

    def __init__(self, count: int) -> None:
        super().__init__(count, torch.float64)
        self.register_buffer("knots", torch.zeros(count, KNOTS, dtype=torch.float64))
        self.register_buffer("scores", torch.zeros(count, KNOTS, dtype=torch.float64))
        self.register_buffer("slopes", torch.ones(count, KNOTS + 1, dtype=torch.float64))

    def passes(self, examples: Tensor) -> tuple[Tensor, ...]:
        return examples.split(_CELLS_PER_PASS // self.count + 1)

    def measure(self, examples: Tensor) -> Tensor:
        values = examples.T.contiguous()
        if torch.compiler.is_exporting():  # ONNX has no binary search
            pieces = (self.knots.unsqueeze(1) < values.unsqueeze(2)).sum(2)
        else:
            pieces = torch.searchsorted(self.knots, values)
        anchors = (pieces - 1).clamp(min=0)
        beyond = values - self.knots.gather(1, anchors)
        return (self.scores.gather(1, anchors) + beyond * self.slopes.gather(1, pieces)).T

    def excess(self, examples: Tensor) -> Tensor:
        """In levels: how far each value lies beyond the outermost knots."""
        within = examples.clamp(self.knots[:, 0], self.knots[:, -1])
        return self.levels(examples) - self.levels(within)

    def least_spread(self) -> float:
        return 0.05

    def off_grid(self, places: np.ndarray, feature: int) -> np.ndarray:
        wanted = super().off_grid(places, feature)
        knots, scores, slopes = (
            buffer[feature].numpy(force=True) for buffer in (self.knots, self.scores, self.slopes)
        )
        pieces = scores.searchsorted(wanted)
        anchors = (pieces - 1).clip(min=0)
        return knots[anchors] + (wanted - scores[anchors]) / slopes[pieces]
