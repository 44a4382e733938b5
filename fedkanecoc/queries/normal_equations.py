"""The sums that the closed form is solved from."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from fedkanecoc.errors import RunError
from fedkanecoc.federation.query import SumQuery, Sums, check_counts, check_not_negative
from fedkanecoc.federation.shard import Shard
from fedkanecoc.models.design import Design
from fedkanecoc.models.model import Model
from fedkanecoc.tensors import Tensors

STRIP = 256  # rows of the Gram matrix
_TERMS_PER_PASS = 2**21
_MOST_JITTER = 100
_JITTER_SHARE = 0.1  # more adds little at an unseen site, and costs accuracy at the others


@dataclass(frozen=True)
class NormalEquations(Sums):
    """Of least squares from the design matrix X onto the class indicators Y, with row weights W.

    The Gram matrix X'WX is symmetric, so only strips from its diagonal on are kept.
    """

    weight: Tensor  # of all rows
    by_class: Tensor  # Y'WX
    gram: Tensors  # each strip under the number of its first row

    def strips(self) -> dict[int, Tensor]:
        return {row: self.gram[str(row)] for row in range(0, self.by_class.shape[1], STRIP)}

    def check(self) -> None:
        check_counts(self.weight)
        for strip in self.gram.values():
            check_not_negative(strip.diagonal())


@dataclass(frozen=True)
class SumNormalEquations(SumQuery[NormalEquations]):
    reply_type = NormalEquations

    class_weights: Tensor  # of a row of each class
    jitter: int = 0  # copies of each image

    def identity(self, model: Model) -> bytes:
        """A model that starts from another keeps its class weights, or has none. So the first
        stands for all, and a class can be added."""
        terms = Design(model).table.numpy(force=True).tobytes()
        return super().identity(model) + terms + f"{self.jitter} {self.class_weights[0]}".encode()

    def sum_rows(self, rows: Shard, model: Model) -> NormalEquations:
        if self.class_weights.shape != (len(model.spec.class_names),):
            raise RunError("there should be one weight for each class")
        if not 0 <= self.jitter <= (0 if model.spec.columns else _MOST_JITTER):
            raise RunError(f"it cannot make {self.jitter} copies of each example")
        design = Design(model)
        width, zeros = design.width, design.table.new_zeros
        strips = {
            row: zeros(min(STRIP, width - row), width - row) for row in range(0, width, STRIP)
        }
        by_class = zeros(len(self.class_weights), width)
        indicators = torch.eye(len(self.class_weights)).to(by_class)
        labels = torch.tensor(rows.labels, device=model.device)
        row_weights = self.class_weights.to(model.device)[labels].unsqueeze(1)
        size = _TERMS_PER_PASS // (model.spec.inputs * design.table.shape[1]) + 1
        for inputs, share in self._versions(rows, model):
            batches = inputs.split(size), labels.split(size), (share * row_weights).split(size)
            for batch, classes, weights in zip(*batches, strict=True):
                columns = design.columns(batch)
                weighted = columns * weights
                by_class.addmm_(indicators[classes].T, weighted)  # `index_add_` varies on a GPU
                for row, strip in strips.items():
                    strip.addmm_(weighted[:, row : row + STRIP].T, columns[:, row:])

        gram = {str(row): strip.float() for row, strip in strips.items()}
        return NormalEquations(row_weights.sum(0), by_class, gram)

    def _versions(self, rows: Shard, model: Model) -> Iterator[tuple[Tensor, float]]:
        """The inputs of the rows and of their copies, each with its share of a row's weight."""
        yield rows.inputs(model), 1 - _JITTER_SHARE if self.jitter else 1
        for copy in range(self.jitter):
            yield rows.jittered_inputs(model, copy), _JITTER_SHARE / self.jitter
