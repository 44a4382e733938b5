"""A query is one unit of work for a client.

Queries and their replies are frozen dataclasses. A field is a tensor, tensors by name, or anything
that fits in JSON, so `wire` can carry them all.
"""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import torch
from torch import Tensor

from fedkanecoc.errors import RunError
from fedkanecoc.federation.client import Client
from fedkanecoc.federation.cohort_sizes import CohortSizes
from fedkanecoc.federation.failures import Failure
from fedkanecoc.federation.shard import JoinedShard, Shard
from fedkanecoc.federation.wire import as_text, count_bytes, shapes_of, tensor_fields, tensors_in
from fedkanecoc.models.model import Model
from fedkanecoc.privacy.disclosure import Content
from fedkanecoc.tensors import Tensors, nest, part

MAX_ROWS = 10_000_000  # that a client may claim
_SLACK = 1.01  # for rounding

Reply = TypeVar("Reply")


class Query(Generic[Reply]):
    reply_type: ClassVar[type]
    needs_rows: ClassVar[bool] = True  # and the model's frozen tensors, to read them with
    needs_weights: ClassVar[bool] = False

    def run(self, client: Client, model: Model) -> Reply:
        """On the client. It must not change the model, which may be the server's own."""
        raise NotImplementedError

    def validate(self, reply: Reply, model: Model) -> None:
        """On the server. Raise a `RunError` that says why the reply cannot be used."""
        raise NotImplementedError

    def content(self, model: Model) -> Content:
        """What its reply tells of the client's rows."""
        return "sums"

    def noise_sharers(self) -> int:
        """If a reply has only a share of the noise, so many make up the whole."""
        return 1

    def tensors(self) -> dict[str, Tensor]:
        return tensors_in(self)


class Request(NamedTuple):
    """What a client is sent."""

    query: Query[Any]
    model: Model

    def model_tensors(self) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """The model's frozen tensors and its trained ones, as far as the query needs them."""
        query, model = self.query, self.model
        trained = model.weights() | model.statistics() if query.needs_weights else {}
        return model.frozen() if query.needs_rows else {}, trained

    def digest(self) -> str:
        """Equal only for the same query about the same model."""
        frozen, trained = self.model_tensors()
        digest = hashlib.sha256(as_text(self.query) + self.model.spec.fingerprint.encode())
        for _, tensor in sorted(nest(query=self.query.tensors(), model=frozen | trained).items()):
            digest.update(tensor.numpy(force=True).tobytes())
        return digest.hexdigest()


@dataclass(frozen=True)
class Sums:
    """A reply of sums over a client's rows. Their total does not depend on who held which row."""

    def check(self) -> None:
        """Raise a `RunError` if no rows could have these sums."""

    def check_finite(self) -> None:
        if not all(math.isfinite(tensor.sum()) for tensor in tensors_in(self).values()):
            raise RunError("its sums are not finite")

    def add(self, other: Self, factor: float = 1) -> None:
        """In place."""
        others = tensors_in(other)
        for name, tensor in tensors_in(self).items():
            tensor.add_(others[name], alpha=factor)

    def with_tensors(self, tensors: Tensors) -> Self:
        """Of the same kind, from tensors that are named as `tensors_in` names them."""
        changes: dict[str, Any] = {
            name: tensors[name] if isinstance(value, Tensor) else part(tensors, name)
            for name, value in tensor_fields(self).items()
        }
        return replace(self, **changes)

    def converted(self, convert: Callable[[Tensor], Tensor]) -> Self:
        return self.with_tensors({name: convert(t) for name, t in tensors_in(self).items()})


Total = TypeVar("Total", bound=Sums)


class Member(NamedTuple):
    """Of a cohort. The members' queries differ at most in what `for_all` leaves out."""

    client: Client
    query: Any


class Summable(Query[Reply]):
    """A query whose replies can be added up: under masks, or within a cohort."""

    @property
    def sums_type(self) -> type:
        """That of its summands."""
        return self.reply_type

    @property
    def uses_store(self) -> bool:
        """Whether it may read or write what a client remembers."""
        return True

    def summands(self, reply: Reply, model: Model) -> Sums:
        """What a client adds to the total."""
        raise NotImplementedError

    def no_summands(self, model: Model) -> Sums:
        """Zeros, of the shapes and types that `summands` gives."""
        raise NotImplementedError

    def zero(self, model: Model) -> Sums:
        """What the server adds the summands to. It shows their shapes too."""
        return self.no_summands(model)

    def reply_bytes(self, model: Model) -> int:
        """Of one client's reply."""
        return count_bytes(tensors_in(self.no_summands(model)))

    def sum_together(self, members: Sequence[Member], model: Model) -> Sums | None:
        """The total of these clients' summands, if there is a faster way to it than by replies."""
        return None

    def cohort_sizes(self, usual: CohortSizes, model: Model) -> CohortSizes:
        return usual

    def rows_used(self, rows: int) -> int:
        """Of a client that has so many."""
        return rows

    def unknowns(self, model: Model) -> int:
        """If its sums are products of the rows' columns, how many independent columns there are.
        Fewer rows than that can be read from them."""
        return 0

    def for_all(self) -> Self:
        """Without what differs from client to client."""
        return self


class SumQuery(Summable[Total]):
    @property
    def joins_rows(self) -> bool:
        """Whether several clients' rows give the total of their sums, and give it faster."""
        return False

    @property
    def uses_store(self) -> bool:
        return type(self).run is not SumQuery.run  # `sum_rows` never sees the client

    def sum_rows(self, rows: Shard, model: Model) -> Total:
        raise NotImplementedError

    def rows_of(self, client: Client) -> Shard:
        return client.train

    def run(self, client: Client, model: Model) -> Total:
        return self.sum_rows(self.rows_of(client), model).converted(Tensor.cpu)

    def sum_together(self, members: Sequence[Member], model: Model) -> Total | None:
        shards = [self.rows_of(client) for client, _ in members] if self.joins_rows else []
        if not JoinedShard.can_join(shards):
            return None
        return self.sum_rows(JoinedShard(shards), model).converted(Tensor.cpu)

    def identity(self, model: Model) -> bytes:
        """Equal only if the same rows would give the same sums."""
        features = model.features.fingerprint() if model.features else b""
        return type(self).__name__.encode() + features

    def zero(self, model: Model) -> Total:
        """The sums over no rows, in float64."""
        return self.no_summands(model).converted(lambda tensor: tensor.to("cpu", torch.float64))

    def summands(self, reply: Total, model: Model) -> Total:
        return reply

    def no_summands(self, model: Model) -> Total:
        return self.sum_rows(Shard.empty(model.spec), model)

    def validate(self, reply: Total, model: Model) -> None:
        reply.check_finite()
        reply.check()


def validated(outcome: Any, request: Request, shaped_like: Sums | None = None) -> Any:
    """The reply, or a `Failure` that says why it is refused. Nothing reaches a model otherwise."""
    if isinstance(outcome, Failure):
        return outcome
    if shaped_like and shapes_of(tensors_in(outcome)) != shapes_of(tensors_in(shaped_like)):
        return Failure("its sums do not have the shape that was asked for")
    try:
        request.query.validate(outcome, request.model)
    except RunError as error:
        return Failure(str(error))
    return outcome


def check_counts(counts: Tensor) -> None:
    """For numbers of rows, of which no row is in two."""
    check_not_negative(counts)
    if counts.sum() > MAX_ROWS:
        raise RunError(f"its sums claim more than {MAX_ROWS:,} rows")


def check_not_negative(sums: Tensor) -> None:
    if (sums < 0).any():
        raise RunError("its sums claim a negative count or square")


def check_products(products: Tensor, first_squares: Tensor, second_squares: Tensor) -> None:
    """No sum of products passes the bound of Cauchy and Schwarz."""
    if (products.abs() > (first_squares * second_squares).sqrt() * _SLACK + _SLACK - 1).any():
        raise RunError("its sums claim products that are larger than their squares allow")


def check_gram(products: Tensor) -> None:
    squares = products.diagonal()
    check_not_negative(squares)
    check_products(products, squares.unsqueeze(1), squares)
