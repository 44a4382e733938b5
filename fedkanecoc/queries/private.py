"""Queries whose replies are differentially private. A client in a private run answers no others.

Each has a sensitivity: the most that its exact sums can move, in Euclidean length, when one record
is replaced, added or removed. The client works that out itself, and it holds whatever model and
tensors the server sends.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import sqrt
from pathlib import Path
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from fedkanecoc.errors import RunError
from fedkanecoc.features.maps import count_maps
from fedkanecoc.federation.client import Client
from fedkanecoc.federation.query import Request, SumQuery, Sums, check_not_negative
from fedkanecoc.federation.shard import Shard
from fedkanecoc.federation.wire import tensors_in
from fedkanecoc.models.design import Design
from fedkanecoc.models.model import Model
from fedkanecoc.privacy.budget import Budget
from fedkanecoc.privacy.disclosure import Content
from fedkanecoc.privacy.noise import with_noise
from fedkanecoc.queries.moments import CountColumnValues
from fedkanecoc.tensors import Tensors, part

CLIP = 2  # offsets are cut off at so many times `spread`
_ROWS_PER_PASS = 1024
_CANNOT = "it cannot answer that query"


@dataclass(frozen=True)
class NoisySums(Sums):
    sums: Tensors
    variance: Tensor  # of the noise on each number; it depends on no record

    def check(self) -> None:
        check_not_negative(self.variance)

    def to_tensors(self) -> dict[str, Tensor]:
        return tensors_in(self)

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> Self:
        return cls(part(tensors, "sums"), tensors["variance"])


@dataclass(frozen=True, kw_only=True)
class PrivateQuery(SumQuery[NoisySums]):
    reply_type = NoisySums

    sharers: int = 1  # so many clients' noise together protects a record

    def exact_sums(self, rows: Shard, model: Model) -> Tensors:
        """In float64. These never leave the client."""
        raise NotImplementedError

    def sensitivity(self, model: Model) -> float:
        raise NotImplementedError

    def pay(self, budget: Budget, ledger: Path) -> float:
        """Gives the whole noise's standard deviation over the sensitivity."""
        raise NotImplementedError

    def content(self, model: Model) -> Content:
        return "hidden"

    def noise_sharers(self) -> int:
        return self.sharers

    def sum_rows(self, rows: Shard, model: Model) -> NoisySums:
        return NoisySums(self.exact_sums(rows, model), torch.zeros(1, dtype=torch.float64))

    def run(self, client: Client, model: Model) -> NoisySums:
        budget, store = client.budget, client.store
        if not budget:
            raise RunError("the run is not private")
        if not store.folder:
            raise RunError(
                "it cannot see the run folder, where it must record the privacy it spends"
            )
        if self.sharers < 1 or model.spec.is_multi_label:  # whose row could be in every class
            raise RunError(_CANNOT)
        with store.writing() as folder:
            noise_multiplier = self.pay(budget, folder)
        try:
            exact = self.exact_sums(client.train, model)
        except Exception:  # whose text may hold the number of rows
            raise RunError(_CANNOT) from None
        deviation = noise_multiplier * self.sensitivity(model) / sqrt(self.sharers)
        return NoisySums(
            {name: with_noise(tensor.cpu(), deviation) for name, tensor in exact.items()},
            variance=torch.tensor([deviation**2], dtype=torch.float64),
        )


@dataclass(frozen=True, kw_only=True)
class OfAllRows(PrivateQuery):
    """A sum over all of the client's rows."""

    budget_share: float = 1  # of what the client has left, to spend on this answer

    def pay(self, budget: Budget, ledger: Path) -> float:
        return budget.spend(ledger, self.budget_share) ** -0.5

    def run(self, client: Client, model: Model) -> NoisySums:
        if self.budget_share != 1:
            return super().run(client, model)
        # The last answer leaves nothing to pay for another. If it gets lost, the very same numbers
        # are sent again, which tells nothing new.
        name = f"answer-{Request(self, model).digest()}"
        if earlier := client.store.read(name):
            return NoisySums.from_tensors(earlier)
        reply = super().run(client, model)
        client.store.write(name, reply.to_tensors())
        return reply


@dataclass(frozen=True)
class NoisyClassCounts(OfAllRows):
    def exact_sums(self, rows: Shard, model: Model) -> Tensors:
        return {"counts": torch.from_numpy(rows.class_counts(model.spec)).double()}

    def sensitivity(self, model: Model) -> float:
        return sqrt(2)


@dataclass(frozen=True)
class NoisyHistograms(OfAllRows):
    """A record is in one bin of each column's histogram, wherever the edges lie."""

    edges: Tensor

    def exact_sums(self, rows: Shard, model: Model) -> Tensors:
        return {"column_counts": CountColumnValues(self.edges).sum_rows(rows, model).counts}

    def sensitivity(self, model: Model) -> float:
        return sqrt(2 * len(self.edges))


@dataclass(frozen=True)
class NoisyOffsets(OfAllRows):
    """Of some quantities: each row's mean offset from the server's guess of their `centre`, and its
    mean distance, both clipped to 1. Such a pair lies in a triangle whose longest side is 2."""

    centre: Tensor
    spread: Tensor

    def count(self, model: Model) -> int:
        """Of the quantities."""
        raise NotImplementedError

    def measure(self, images: Tensor, model: Model) -> Tensor:
        """Rows x quantities x places."""
        raise NotImplementedError

    def exact_sums(self, rows: Shard, model: Model) -> Tensors:
        assert model.features
        if not self.centre.shape == self.spread.shape == (self.count(model),):
            raise RunError("there should be one centre and one spread for each quantity")
        centre, reach = self.centre.cpu().unsqueeze(1), CLIP * self.spread.cpu().unsqueeze(1)
        total = torch.zeros(2, len(centre), dtype=torch.float64)
        for images in rows.passes(model.features):
            values = self.measure(images, model).cpu().double()
            offsets = ((values - centre) / reach).nan_to_num().clamp(-1, 1)
            total += torch.stack([offsets, offsets.abs()]).mean(3).sum(1)
        return {"offsets": total, "rows": total.new_tensor([len(rows)])}

    def sensitivity(self, model: Model) -> float:
        return 2 * sqrt(self.count(model))


@dataclass(frozen=True)
class NoisyMapOffsets(NoisyOffsets):
    def count(self, model: Model) -> int:
        return count_maps(model.spec.shape, model.spec.symmetric)

    def measure(self, images: Tensor, model: Model) -> Tensor:
        assert model.filter_bank
        return model.filter_bank.maps(images)


@dataclass(frozen=True)
class NoisyFeatureOffsets(NoisyOffsets):
    def count(self, model: Model) -> int:
        return model.spec.inputs

    def measure(self, images: Tensor, model: Model) -> Tensor:
        assert model.features
        return model.features.measure(images).unsqueeze(2)


@dataclass(frozen=True)
class NoisyGram(OfAllRows):
    """The Gram matrix of the rows, each whitened and then scaled to length 1."""

    whitening: Tensor

    def exact_sums(self, rows: Shard, model: Model) -> Tensors:
        products = (x.T @ x for x, _ in _unit_rows(rows, model, self.whitening))
        return {"directions": torch.as_tensor(sum(products))}

    def sensitivity(self, model: Model) -> float:
        return sqrt(2)


@dataclass(frozen=True)
class NoisyClassSums(OfAllRows):
    """The sum of those rows in each class."""

    whitening: Tensor

    def exact_sums(self, rows: Shard, model: Model) -> Tensors:
        indicators = torch.eye(len(model.spec.class_names), dtype=torch.float64)
        sums = (indicators[labels].T @ x for x, labels in _unit_rows(rows, model, self.whitening))
        return {"class_directions": torch.as_tensor(sum(sums))}

    def sensitivity(self, model: Model) -> float:
        return 2


def _unit_rows(rows: Shard, model: Model, whitening: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    design, whitening = Design(model, smoothest=True), whitening.cpu().double()
    if not (whitening.ndim == 2 and len(whitening) == design.width >= whitening.shape[1] > 0):
        raise RunError("the whitening should be the design's columns x at most as many directions")
    inputs, labels = rows.inputs(model), torch.tensor(rows.labels)
    for batch, classes in zip(
        inputs.split(_ROWS_PER_PASS), labels.split(_ROWS_PER_PASS), strict=True
    ):
        whitened = design.columns(batch).cpu() @ whitening
        yield functional.normalize(whitened.nan_to_num().clamp(-1e100, 1e100), eps=1e-100), classes


OF_ALL_ROWS: tuple[type[OfAllRows], ...] = (
    NoisyClassCounts,
    NoisyHistograms,
    NoisyMapOffsets,
    NoisyFeatureOffsets,
    NoisyGram,
    NoisyClassSums,
)
