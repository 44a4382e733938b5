"""A table's columns, in whatever units and of whatever distribution."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fedkanecoc.features.stage import FeatureStage
from fedkanecoc.schema import ColumnInput

KNOTS = 33

_CELLS_PER_PASS = 2**20


class Columns(FeatureStage):
    """Maps each column through knots at its quantiles, onto scores that rise with their rank. So a
    wild cell or a long tail cannot squeeze the other rows into one level.

    The map runs straight from knot to knot, and goes on beyond the first and the last. A missing
    value goes to the middle of the grid, and an input of its own says that it is missing.
    """

    knots: Tensor  # columns x knots, ascending
    scores: Tensor  # at the knots
    slopes: Tensor  # before each knot, and after the last

    def __init__(self, inputs: Sequence[ColumnInput]) -> None:
        count = len(inputs)
        super().__init__(count, torch.float64)
        self.inputs = inputs
        self.has_questions = any(one.asks != "value" for one in inputs)
        self.register_buffer("knots", torch.zeros(count, KNOTS, dtype=torch.float64))
        self.register_buffer("scores", torch.zeros(count, KNOTS, dtype=torch.float64))
        self.register_buffer("slopes", torch.ones(count, KNOTS + 1, dtype=torch.float64))

    def passes(self, examples: Tensor) -> tuple[Tensor, ...]:
        return examples.split(_CELLS_PER_PASS // self.count + 1)

    def expand(self, examples: Tensor) -> Tensor:
        """From rows x columns to rows x inputs. The answer to a question is 0 or 1."""
        if not self.has_questions:
            return examples
        columns, asks, categories = zip(*self.inputs, strict=True)
        is_value, is_gap = (
            examples.new_tensor([own == wanted for own in asks], dtype=torch.bool)
            for wanted in ("value", "is missing")
        )
        values = examples[:, list(columns)]
        answers = (is_gap & values.isnan()) | (
            ~is_gap & (values == examples.new_tensor(categories))
        )
        return values.where(is_value, answers.to(values.dtype))

    def measure(self, examples: Tensor) -> Tensor:
        values = self.expand(examples)
        return self._scores(values).where(~values.isnan(), self.centre)

    def _scores(self, values: Tensor) -> Tensor:
        values = values.T.contiguous()
        if torch.compiler.is_exporting():  # ONNX has no binary search
            pieces = (self.knots.unsqueeze(1) < values.unsqueeze(2)).sum(2)
        else:
            pieces = torch.searchsorted(self.knots, values)
        anchors = (pieces - 1).clamp(min=0)
        beyond = values - self.knots.gather(1, anchors)
        return (self.scores.gather(1, anchors) + beyond * self.slopes.gather(1, pieces)).T

    def excess(self, examples: Tensor) -> Tensor:
        """In levels: how far each value lies beyond the outermost knots."""
        values = self.expand(examples)
        within = values.clamp(self.knots[:, 0], self.knots[:, -1])
        beyond = self.to_levels(self._scores(values)) - self.to_levels(self._scores(within))
        return beyond.masked_fill(values.isnan(), 0)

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
