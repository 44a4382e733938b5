"""A query is one unit of work for a client.

Queries and their replies are frozen dataclasses. A field is a tensor, tensors by name, or anything
that fits in JSON, so `wire` can carry them all.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import torch
from torch import Tensor

from fedkanecoc.errors import RunError
from fedkanecoc.federation.client import Client
from fedkanecoc.federation.shard import Shard
from fedkanecoc.federation.wire import tensor_fields, tensors_in
from fedkanecoc.models.model import Model

MAX_ROWS = 10_000_000  # that a client may claim

Reply = TypeVar("Reply")


class Query(Generic[Reply]):
    reply_type: ClassVar[type]
    needs_weights: ClassVar[bool] = False  # besides the model's spec and frozen tensors
    is_private: ClassVar[bool] = False  # whether its reply is differentially private

    def run(self, client: Client, model: Model) -> Reply:
        """On the client. It must not change the model, which may be the server's own."""
        raise NotImplementedError

    def validate(self, reply: Reply, model: Model) -> None:
        """On the server. Raise a `RunError` that says why the reply cannot be used."""
        raise NotImplementedError


class Request(NamedTuple):
    """What a client is sent."""

    query: Query[Any]
    model: Model

    def model_tensors(self) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """The model's frozen tensors, and its trained ones if the query needs them."""
        model = self.model
        trained = model.weights() | model.statistics() if self.query.needs_weights else {}
        return model.frozen(), trained


@dataclass(frozen=True)
class Sums:
    """A reply of sums over a client's rows. Their total does not depend on who held which row."""

    def check(self) -> None:
        """Raise a `RunError` if no rows could have these sums."""

    def add(self, other: Self) -> None:
        """In place."""
        others = tensors_in(other)
        for name, tensor in tensors_in(self).items():
            tensor.add_(others[name])

    def converted(self, convert: Callable[[Tensor], Tensor]) -> Self:
        changes: dict[str, Any] = {}
        for name, value in tensor_fields(self).items():
            is_single = isinstance(value, Tensor)
            changes[name] = (
                convert(value) if is_single else {k: convert(t) for k, t in value.items()}
            )
        return replace(self, **changes)


Total = TypeVar("Total", bound=Sums)


class SumQuery(Query[Total]):
    def sum_rows(self, rows: Shard, model: Model) -> Total:
        raise NotImplementedError

    def rows_of(self, client: Client) -> Shard:
        return client.train

    def run(self, client: Client, model: Model) -> Total:
        return self.sum_rows(self.rows_of(client), model).converted(Tensor.cpu)

    def identity(self, model: Model) -> bytes:
        """Equal only if the same rows would give the same sums."""
        features = model.features.fingerprint() if model.features else b""
        return type(self).__name__.encode() + features

    def zero(self, model: Model) -> Total:
        """The sums over no rows, in float64, to add replies to. It shows their shapes too."""
        sums = self.sum_rows(Shard.empty(model.spec), model)
        return sums.converted(lambda tensor: tensor.to("cpu", torch.float64))

    def validate(self, reply: Total, model: Model) -> None:
        if not all(math.isfinite(tensor.sum()) for tensor in tensors_in(reply).values()):
            raise RunError("its sums are not finite")
        reply.check()


def check_counts(counts: Tensor) -> None:
    """For numbers of rows, of which no row is in two."""
    check_not_negative(counts)
    if counts.sum() > MAX_ROWS:
        raise RunError(f"its sums claim more than {MAX_ROWS:,} rows")


def check_not_negative(sums: Tensor) -> None:
    if (sums < 0).any():
        raise RunError("its sums claim a negative count or square")
