"""What all federations of real clients share: replies are checked, and failures survived."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fedkanecoc.errors import RunError
from fedkanecoc.federation.base import Federation
from fedkanecoc.federation.failures import Failure
from fedkanecoc.federation.outages import Outages
from fedkanecoc.federation.query import Request, Sums
from fedkanecoc.federation.quorum import Quorum
from fedkanecoc.federation.wire import count_bytes, shapes_of, tensors_in

_BYTES_IN_FLIGHT, _MOST_IN_FLIGHT = 2**28, 64


@dataclass(frozen=True)
class Conditions:
    """Under which a federation works.

    Attributes:
        workers: How many clients can work at once.
        timeout: Seconds to wait for clients that are silent or away.
        quorum: How many must answer.
        outages: Failures to simulate.
    """

    workers: int = 1
    timeout: float = 3600
    quorum: Quorum = field(default_factory=Quorum)
    outages: Outages | None = None


class FallibleFederation(Federation):
    """Subclasses supply `deliver`. Bytes are those of the tensors in requests and replies."""

    def __init__(self, size: int, conditions: Conditions) -> None:
        self.size, self.conditions = size, conditions
        self._bytes_up = self._bytes_down = self._heard = 0
        self._gone: set[int] = set()  # that were away at the end of their last exchange

    def deliver(self, requests: Mapping[int, Request], window: int) -> Iterable[Any]:
        """Each client's reply or `Failure`, in order, with at most `window` of them in flight."""
        raise NotImplementedError

    def each(
        self,
        requests: Mapping[int, Request],
        server_round: int = 0,
        shaped_like: Sums | None = None,
    ) -> Iterator[tuple[int, Any]]:
        conditions, request_bytes = self.conditions, _bytes_by_client(requests)
        # Large sums travel in float32, and their total is in float64. An update is a model's size.
        reply_bytes = (
            count_bytes(tensors_in(shaped_like)) // 2
            if shaped_like
            else max(request_bytes.values())
        )
        window = min(_BYTES_IN_FLIGHT // max(reply_bytes, 1), _MOST_IN_FLIGHT)
        window = max(window, 2 * conditions.workers)

        def deliver(clients: Sequence[int]) -> Iterable[Any]:
            self._bytes_down += sum(request_bytes[client] for client in clients)
            return self.deliver({client: requests[client] for client in clients}, window)

        def ask(clients: Sequence[int]) -> Iterator[Any]:
            if conditions.outages:
                outcomes: Iterable[Any] = conditions.outages.disrupt(server_round, clients, deliver)
            else:
                outcomes = deliver(clients)
            for client, outcome in zip(clients, outcomes, strict=True):
                if not isinstance(outcome, Failure):
                    self._bytes_up += count_bytes(tensors_in(outcome))
                yield validated(outcome, requests[client], shaped_like)

        # No later round makes up for missing sums, so those wait for clients that are away.
        patience = 0 if server_round else conditions.timeout
        replies = conditions.quorum.replies(server_round, list(requests), ask, patience, self._gone)
        self._heard = 0
        for answer in replies:
            self._heard += 1
            yield answer

    def follow_up(self, requests: Mapping[int, Request]) -> dict[int, Any]:
        """Each client's reply or `Failure`, for small requests that complete an exchange. They are
        sent once, and have no quorum and no simulated failures of their own."""
        self._bytes_down += sum(_bytes_by_client(requests).values())
        outcomes, window = {}, max(_MOST_IN_FLIGHT, self.conditions.workers)
        for client, outcome in zip(requests, self.deliver(requests, window), strict=True):
            if not isinstance(outcome, Failure):
                self._bytes_up += count_bytes(tensors_in(outcome))
            outcomes[client] = validated(outcome, requests[client])
        return outcomes

    def attendance(self) -> dict[str, int]:
        return {"clients": self._heard}

    def take_traffic(self) -> dict[str, int]:
        traffic = {"bytes_up": self._bytes_up, "bytes_down": self._bytes_down}
        self._bytes_up = self._bytes_down = 0
        return traffic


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


def _bytes_by_client(requests: Mapping[int, Request]) -> dict[int, int]:
    """Many clients get the same model, which is measured only once."""
    by_model = {id(request.model): request for request in requests.values()}
    sizes = {key: count_bytes(*request.model_tensors()) for key, request in by_model.items()}
    return {
        client: sizes[id(model)] + count_bytes(query.tensors())
        for client, (query, model) in requests.items()
    }
