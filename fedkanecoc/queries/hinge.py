"""The sums from which the closed form is refined under a squared hinge loss."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from fedkanecoc.errors import RunError
from fedkanecoc.federation.query import Sums, check_counts, check_not_negative, check_products
from fedkanecoc.federation.shard import Shard
from fedkanecoc.models.design import Design
from fedkanecoc.models.model import Model
from fedkanecoc.privacy.disclosure import Content
from fedkanecoc.queries.normal_equations import OfWeightedRows


@dataclass(frozen=True)
class HingeSums(Sums):
    weight: Tensor  # of all rows
    squares: Tensor  # of their errors
    gradient: Tensor  # of half of that: classes x columns, in float32

    def check(self) -> None:
        check_counts(self.weight)
        check_not_negative(self.squares)


@dataclass(frozen=True)
class SumHingeLoss(OfWeightedRows[HingeSums]):
    """As least squares, except that a fit has no error if it is beyond its target: above it for
    the row's own class, or below 0 for another."""

    reply_type = HingeSums

    coefficients: Tensor = field(kw_only=True)  # classes x columns

    def content(self, model: Model) -> Content:
        return "update"

    def validate(self, reply: HingeSums, model: Model) -> None:
        super().validate(reply, model)
        check_products(reply.gradient, reply.squares, reply.weight * Design(model).longest_row ** 2)

    def sum_rows(self, rows: Shard, model: Model) -> HingeSums:
        design = Design(model)
        if self.coefficients.shape != (len(model.spec.class_names), design.width):
            raise RunError("there should be one coefficient for each class and column")
        coefficients = self.coefficients.to(design.table)
        weight, squares = coefficients.new_zeros(1), coefficients.new_zeros(1)
        gradient = torch.zeros_like(coefficients)
        for columns, targets, weights in self.batches(rows, model, design, torch.float64):
            errors = columns @ coefficients.T - targets
            errors = torch.where(targets > 0, errors.clamp(max=0), errors.clamp(min=0))
            weight += weights.sum()
            squares += (weights * errors.square()).sum()
            gradient.addmm_((weights * errors).T, columns)
        return HingeSums(weight, squares, gradient.float())
