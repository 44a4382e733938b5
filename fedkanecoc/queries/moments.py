"""Counts and moments of a client's rows, from which the server fits a model's frozen parts."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedkanecoc.errors import RunError
from fedkanecoc.features.columns import Columns
from fedkanecoc.federation.client import Client
from fedkanecoc.federation.query import (
    SumQuery,
    Sums,
    check_counts,
    check_gram,
    check_not_negative,
    check_products,
)
from fedkanecoc.federation.shard import Shard
from fedkanecoc.models.familiarity import MOST_TRAITS, traits
from fedkanecoc.models.model import Model
from fedkanecoc.privacy.disclosure import Content

_INPUTS_PER_PASS = 2**21


@dataclass(frozen=True)
class ClassCounts(Sums):
    counts: Tensor
    known: Tensor  # the rows for which each finding is known; empty unless there are findings
    map_products: Tensor  # of a 1 and each pixel's local maps; empty without a filter bank

    def check(self) -> None:
        check_not_negative(torch.cat([self.counts, self.known]))
        check_counts(self.known.max() if len(self.known) else self.counts)
        check_gram(self.map_products)


@dataclass(frozen=True)
class CountClasses(SumQuery[ClassCounts]):
    """For the class weights, and for drawing the filters."""

    reply_type = ClassCounts

    with_maps: bool = True

    joins_rows = True

    def content(self, model: Model) -> Content:
        return "sums" if self.with_maps and model.filter_bank else "counts"

    def sum_rows(self, rows: Shard, model: Model) -> ClassCounts:
        counts, filters = torch.tensor(rows.class_counts(model.spec)).double(), model.filter_bank
        is_known = rows.labels >= 0 if model.spec.is_multi_label else np.zeros((0, 0))
        known = counts.new_tensor(is_known.sum(axis=0))
        if not (self.with_maps and filters):
            return ClassCounts(counts, known, counts.new_zeros(0, 0))

        size = filters.mix.shape[1] + 1
        products = filters.mix.new_zeros(size, size, dtype=torch.float64)
        for images in rows.passes(filters):
            maps = functional.pad(filters.maps(images).double(), (0, 0, 1, 0), value=1)
            products += (maps @ maps.mT).sum(0)
        return ClassCounts(counts, known, products)


@dataclass(frozen=True)
class FeatureMoments(Sums):
    count: Tensor
    total: Tensor  # of each feature
    squares: Tensor

    def check(self) -> None:
        check_counts(self.count)
        check_not_negative(self.squares)
        check_products(self.total, self.count, self.squares)


@dataclass(frozen=True)
class MeasureFeatures(SumQuery[FeatureMoments]):
    """For placing the spline grid over an image's features."""

    reply_type = FeatureMoments

    def sum_rows(self, rows: Shard, model: Model) -> FeatureMoments:
        stage = model.features
        assert stage
        total, squares = (stage.centre.new_zeros(stage.count, dtype=torch.float64) for _ in "ab")
        for measured in rows.measure(stage).split(_INPUTS_PER_PASS // stage.count + 1):
            features = measured.double()
            total += features.sum(0)
            squares += features.square().sum(0)
        return FeatureMoments(total.new_tensor([len(rows)]), total, squares)


@dataclass(frozen=True)
class Histograms(Sums):
    counts: Tensor  # columns x bins

    def check(self) -> None:
        check_not_negative(self.counts)
        check_counts(self.counts.sum(1).max())


@dataclass(frozen=True)
class CountColumnValues(SumQuery[Histograms]):
    """For placing the spline grid at the quantiles of a table's columns."""

    reply_type = Histograms

    edges: Tensor  # columns x edges; there is a bin between each two, and one beyond each end

    def run(self, client: Client, model: Model) -> Histograms:
        counts = self.sum_rows(client.train, model, client.guard.policy.min_rows)
        return counts.converted(Tensor.cpu)

    def sum_rows(self, rows: Shard, model: Model, least_alike: int = 1) -> Histograms:
        """However fine the bins, they show no value that fewer than `least_alike` rows share."""
        assert isinstance(model.features, Columns)
        if self.edges.ndim != 2 or len(self.edges) != model.features.count:
            raise RunError("the edges should be columns x edges")
        edges = self.edges.to(model.device, torch.float64).contiguous()
        columns, bins = len(edges), edges.shape[1] + 1
        offsets = torch.arange(columns, device=model.device).unsqueeze(1) * bins
        counts = edges.new_zeros(columns * bins)
        passes: Iterable[Tensor] = (model.features.expand(x).T for x in rows.passes(model.features))
        if least_alike > 1:
            whole = torch.cat(list(passes), dim=1)
            passes = [torch.stack([_pooled(column, least_alike) for column in whole])]
        for values in map(Tensor.contiguous, passes):
            places = torch.searchsorted(edges, values) + offsets
            counts += places[~values.isnan()].bincount(minlength=len(counts))
        return Histograms(counts.view(columns, bins))


def _pooled(column: Tensor, size: int) -> Tensor:
    """Sorted, and with each run of `size` values replaced by its mean (microaggregation). A yes or
    no identifies nobody, and stays."""
    known = column[~column.isnan()].sort().values
    if ((known == 0) | (known == 1)).all():
        return column
    if len(known) < size:
        return torch.full_like(column, torch.nan)
    runs = (torch.arange(len(known), device=known.device) // size).clamp(max=len(known) // size - 1)
    firsts = known[runs * size]  # taken out first, so that equal values stay exactly as they are
    means = runs.bincount(known - firsts) / runs.bincount()
    return functional.pad(firsts + means[runs], (0, len(column) - len(known)), value=torch.nan)


@dataclass(frozen=True)
class TraitMoments(Sums):
    products: Tensor  # of a 1 and each row's traits

    def check(self) -> None:
        check_counts(self.products[0, 0])
        check_gram(self.products)


@dataclass(frozen=True)
class MeasureTraits(SumQuery[TraitMoments]):
    """For telling which inputs are unlike the training rows."""

    reply_type = TraitMoments

    with_pairs: bool = True  # else each trait is multiplied only by the 1 and by itself

    joins_rows = True

    def unknowns(self, model: Model) -> int:
        return min(model.spec.inputs, MOST_TRAITS) + 1 if self.with_pairs else 0

    def sum_rows(self, rows: Shard, model: Model) -> TraitMoments:
        batches = rows.inputs(model).split(_INPUTS_PER_PASS // model.spec.inputs + 1)
        padded = (functional.pad(traits(model.spec, batch), (1, 0), value=1) for batch in batches)
        products = torch.as_tensor(sum(batch.T @ batch for batch in padded))
        if not self.with_pairs:
            products[1:, 1:] = products[1:, 1:].diag().diag()
        return TraitMoments(products)
