"""The sums that the closed form is solved from."""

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

    def sum_rows(self, rows: Shard, model: Model) -> NormalEquations:
        if self.class_weights.shape != (len(model.spec.class_names),):
            raise RunError("there should be one weight for each class")
        design, class_weights = Design(model), self.class_weights.to(model.device)
        width, zeros = design.width, design.table.new_zeros
        strips = {
            row: zeros(min(STRIP, width - row), width - row) for row in range(0, width, STRIP)
        }
        by_class = zeros(len(class_weights), width)
        inputs, indicators = rows.inputs(model), torch.eye(len(class_weights)).to(by_class)
        labels = torch.tensor(rows.labels, device=model.device)
        size = _TERMS_PER_PASS // (inputs.shape[1] * design.table.shape[1]) + 1
        for batch, classes in zip(inputs.split(size), labels.split(size), strict=True):
            columns = design.columns(batch)
            weighted = columns * class_weights[classes].unsqueeze(1)
            by_class.addmm_(indicators[classes].T, weighted)  # `index_add_` varies on a GPU
            for row, strip in strips.items():
                strip.addmm_(weighted[:, row : row + STRIP].T, columns[:, row:])
        gram = {str(row): strip.float() for row, strip in strips.items()}
        return NormalEquations(class_weights[labels].sum(0, keepdim=True), by_class, gram)
