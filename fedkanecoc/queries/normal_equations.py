"""The sums that the closed form is solved from."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from fedkanecoc import strips
from fedkanecoc.errors import RunError
from fedkanecoc.federation.cohort_sizes import CohortSizes
from fedkanecoc.federation.query import (
    SumQuery,
    Sums,
    Total,
    check_counts,
    check_not_negative,
    check_products,
)
from fedkanecoc.federation.shard import Shard
from fedkanecoc.models.design import Design
from fedkanecoc.models.model import Model
from fedkanecoc.privacy.disclosure import Content
from fedkanecoc.tensors import Tensors
from fedkanecoc.training.site_balance import target_sizes

WIDE = 1024  # columns. Beyond that, float32's double speed is worth its rounding
_MOST_ROWS_IN_FLOAT32 = 2**17  # since the rounding of a sum grows with its length
_TERMS_PER_PASS = 2**21
_MOST_JITTER = 100
_JITTER_SHARE = 0.5  # less helps an unseen site less, though it also costs the others less


@dataclass(frozen=True)
class NormalEquations(Sums):
    """Of least squares from the design matrix X onto the class indicators Y, with row weights W.

    The Gram matrix X'WX is symmetric, so only its upper triangle is kept.
    For findings, Y is each one's standard score, and 0 where it is not known.
    """

    weight: Tensor  # of all rows
    target_squares: Tensor  # the trace of Y'WY
    by_class: Tensor  # Y'WX
    gram: Tensors  # each strip, packed, under the number of its first row

    @property
    def width(self) -> int:
        return self.by_class.shape[1]

    def strips(self, dtype: torch.dtype = torch.float64) -> strips.Strips:
        """A copy of the Gram matrix."""
        return {
            row: strips.unpack(self.gram[str(row)], height, dtype)
            for row, (height, _) in strips.shapes(self.width).items()
        }

    def diagonal(self) -> Tensor:
        parts = [
            strips.packed_diagonal(self.gram[str(row)], height)
            for row, (height, _) in strips.shapes(self.width).items()
        ]
        return torch.cat(parts).double()

    def check(self) -> None:
        check_counts(self.weight)
        check_not_negative(self.target_squares)
        squares = self.diagonal()
        check_not_negative(squares)
        check_products(self.by_class, self.target_squares, squares)
        extremes = torch.cat([torch.stack(strip.aminmax()) for strip in self.gram.values()])
        if extremes.abs().max() > squares.max() * 2:
            raise RunError("its sums claim products that are larger than their squares allow")


@dataclass(frozen=True)
class OfWeightedRows(SumQuery[Total]):
    """A query about the rows as the closed form sees them."""

    class_weights: Tensor  # of a row of each class; or the prevalence of each finding
    jitter: int = 0  # copies of each image
    balance_site: bool = False

    @property
    def joins_rows(self) -> bool:
        return not self.balance_site

    def batches(
        self, rows: Shard, model: Model, design: Design, dtype: torch.dtype
    ) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Of the rows and their copies: the columns in `dtype`, the targets, and the weights."""
        if self.class_weights.shape != (len(model.spec.class_names),):
            raise RunError("there should be one weight for each class")
        if not 0 <= self.jitter <= (_MOST_JITTER if len(model.spec.shape) == 3 else 0):
            raise RunError(f"it cannot make {self.jitter} copies of each example")
        targets, weights = _targets_and_weights(rows, model, self.class_weights)
        if self.balance_site and not model.spec.is_multi_label:
            sizes = target_sizes(rows.labels, self.class_weights.numpy(force=True))
            targets *= targets.new_tensor(sizes).unsqueeze(1)
        for inputs, share in self._versions(rows, model):
            for batch in _batches(len(rows), design):
                yield design.columns(inputs[batch], dtype), targets[batch], share * weights[batch]

    def _versions(self, rows: Shard, model: Model) -> Iterator[tuple[Tensor, float]]:
        """The inputs of the rows and of their copies, each with its share of a row's weight."""
        yield rows.inputs(model), 1 - _JITTER_SHARE if self.jitter else 1
        for copy in range(self.jitter):
            yield rows.jittered_inputs(model, copy), _JITTER_SHARE / self.jitter


@dataclass(frozen=True)
class SumNormalEquations(OfWeightedRows[NormalEquations]):
    reply_type = NormalEquations

    def cohort_sizes(self, usual: CohortSizes, model: Model) -> CohortSizes:
        return usual.doubled() if self.joins_rows else usual

    def unknowns(self, model: Model) -> int:
        return Design(model).width

    def validate(self, reply: NormalEquations, model: Model) -> None:
        super().validate(reply, model)
        if reply.diagonal().sum() > 2 * reply.weight * Design(model).longest_row ** 2:
            raise RunError("its sums claim more than its rows could give")

    def identity(self, model: Model) -> bytes:
        """A model that starts from another keeps its class weights, or has none. So the first
        stands for all, and a class can be added."""
        terms = Design(model).table.numpy(force=True).tobytes()
        return (
            super().identity(model)
            + terms
            + f"{self.jitter} {self.balance_site} {self.class_weights[0]}".encode()
        )

    def no_summands(self, model: Model) -> NormalEquations:
        width = Design(model).width
        gram = {
            str(row): torch.zeros(strips.count_packed(*shape))
            for row, shape in strips.shapes(width).items()
        }
        by_class = torch.zeros(len(self.class_weights), width, dtype=torch.float64)
        return NormalEquations(by_class.new_zeros(1), by_class.new_zeros(1), by_class, gram)

    def sum_rows(self, rows: Shard, model: Model) -> NormalEquations:
        design = Design(model)
        in_float32 = design.width > WIDE and len(rows) * (1 + self.jitter) <= _MOST_ROWS_IN_FLOAT32
        dtype = torch.float32 if in_float32 else torch.float64
        sums = _RunningSums(len(model.spec.class_names), design.width, dtype, model.device)
        for columns, targets, weights in self.batches(rows, model, design, dtype):
            sums.add(columns, targets, weights)
        return sums.finish()


@dataclass(frozen=True)
class KnownProducts(Sums):
    products: Tensor  # findings x columns


@dataclass(frozen=True)
class MultiplyKnown(SumQuery[KnownProducts]):
    """For each finding, X'X times its vector, over the rows for which it is known."""

    reply_type = KnownProducts

    vectors: Tensor  # findings x columns

    def content(self, model: Model) -> Content:
        return "subset"

    def sum_rows(self, rows: Shard, model: Model) -> KnownProducts:
        design = Design(model)
        if not model.spec.is_multi_label or self.vectors.shape != (model.spec.logits, design.width):
            raise RunError("there should be one vector for each finding")
        inputs, vectors = rows.inputs(model), self.vectors.to(design.table)
        is_known, products = vectors.new_tensor(rows.labels >= 0), torch.zeros_like(vectors)
        for batch in _batches(len(rows), design):
            columns = design.columns(inputs[batch])
            products.addmm_((columns @ vectors.T * is_known[batch]).T, columns)
        return KnownProducts(products)


class _RunningSums:
    """The normal equations, a batch of rows at a time. Products are taken about an origin amid the
    rows, and moved back at the end. Otherwise the squares of the columns' means would round away
    the small differences between them."""

    def __init__(self, classes: int, width: int, dtype: torch.dtype, device: torch.device) -> None:
        zeros = partial(torch.zeros, dtype=torch.float64, device=device)
        self.weight, self.squares = zeros(1), zeros(1)
        self.total, self.by_class = zeros(1, width), zeros(classes, width)
        self.gram = {row: zeros(shape, dtype=dtype) for row, shape in strips.shapes(width).items()}
        self.origin: Tensor | None = None

    def add(self, columns: Tensor, targets: Tensor, weights: Tensor) -> None:
        """`weights` is rows x 1. It overwrites `columns`."""
        if self.origin is None:
            self.origin = columns.mean(0, keepdim=True)
        offsets, weighted = columns.sub_(self.origin), weights * targets
        self.weight += weights.sum()
        self.squares += (weighted * targets).sum()
        self.total += weights.to(offsets).T @ offsets
        self.by_class += weighted.to(offsets).T @ offsets  # `index_add_` varies on a GPU
        self.by_class += weighted.sum(0).unsqueeze(1) * self.origin
        strips.add_gram(self.gram, offsets.mul_(weights.sqrt().to(offsets)))

    def finish(self) -> NormalEquations:
        """No rows can be added afterwards."""
        if self.origin is not None and self.weight > 0:
            offset, root = self.total / self.weight, self.weight.sqrt()
            strips.add_gram(self.gram, (root * offset).to(self.origin), sign=-1)
            strips.add_gram(self.gram, (root * (self.origin + offset)).to(self.origin))
        gram = {str(row): strips.pack(self.gram.pop(row).float()) for row in list(self.gram)}
        return NormalEquations(self.weight, self.squares, self.by_class, gram)


def _targets_and_weights(rows: Shard, model: Model, by_class: Tensor) -> tuple[Tensor, Tensor]:
    """Rows x classes, and rows x 1."""
    labels, by_class = torch.tensor(rows.labels, device=model.device), by_class.to(model.device)
    if not model.spec.is_multi_label:
        return functional.one_hot(labels, len(by_class)).double(), by_class[labels].unsqueeze(1)
    scores = (labels - by_class) / (by_class * (1 - by_class)).sqrt()
    return scores * (labels >= 0), scores.new_ones(len(labels), 1)


def _batches(rows: int, design: Design) -> list[slice]:
    """Enough rows at a time for the products to run at full speed."""
    size = _TERMS_PER_PASS // design.most_terms + 1
    return [slice(start, start + size) for start in range(0, rows, size)]
