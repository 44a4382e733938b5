"""What all federations of real clients share: replies are checked, and failures survived."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fedkanecoc.federation.base import Federation
from fedkanecoc.federation.cohort_sizes import USUAL, CohortSizes
from fedkanecoc.federation.cohorts import Cohort, Subtotal, form_cohorts
from fedkanecoc.federation.failures import Failure
from fedkanecoc.federation.outages import DROPPED, Outages
from fedkanecoc.federation.query import Request, Summable, Sums, validated
from fedkanecoc.federation.quorum import Quorum
from fedkanecoc.federation.wire import count_bytes, tensors_in

_BYTES_IN_FLIGHT, _MOST_IN_FLIGHT = 2**28, 64


@dataclass(frozen=True)
class Conditions:
    """Under which a federation works.

    Attributes:
        workers: How many clients can work at once.
        timeout: Seconds to wait for clients that are silent or away.
        quorum: How many must answer.
        outages: Failures to simulate.
        cohort_sizes: For simulated clients.
    """

    workers: int = 1
    timeout: float = 3600
    quorum: Quorum = field(default_factory=Quorum)
    outages: Outages | None = None
    cohort_sizes: CohortSizes = USUAL


class FallibleFederation(Federation):
    """Subclasses supply the delivery. `rows` has each client's, if the clients are simulated.

    Bytes are those of the tensors in each client's request and reply, also where a cohort spares
    sending them.
    """

    def __init__(self, size: int, conditions: Conditions, rows: Sequence[int] = ()) -> None:
        self.size, self.conditions, self.rows = size, conditions, rows
        self.has_cohorts = bool(rows)
        self._bytes_up = self._bytes_down = self._heard = 0
        self._gone: set[int] = set()  # that were away at the end of their last exchange

    def deliver(self, requests: Mapping[int, Request], window: int) -> Iterable[Any]:
        """Each client's reply or `Failure`, in order, with at most `window` of them in flight."""
        raise NotImplementedError

    def deliver_cohorts(self, cohorts: Sequence[Cohort], window: int) -> Iterable[Any]:
        """Likewise each cohort's `Subtotal`, or a `Failure` of all its clients."""
        raise NotImplementedError

    def rows_of(self, cohorts: Sequence[Cohort]) -> list[int]:
        return [sum(self.rows[client] for client in cohort) for cohort in cohorts]

    def each(
        self,
        requests: Mapping[int, Request],
        server_round: int = 0,
        shaped_like: Sums | None = None,
    ) -> Iterator[tuple[int, Any]]:
        request_bytes = _bytes_by_client(requests)
        # Large sums travel in float32, and their total is in float64. An update is a model's size.
        reply_bytes = (
            count_bytes(tensors_in(shaped_like)) // 2
            if shaped_like
            else max(request_bytes.values())
        )

        def ask(present: Mapping[int, Request]) -> Iterator[Any]:
            return self._replies(present, self._window(reply_bytes), shaped_like)

        return self._with_quorum(requests, request_bytes, server_round, ask)

    def add_up(
        self, requests: Mapping[int, Request], server_round: int = 0
    ) -> tuple[Any, list[int]]:
        if not self.has_cohorts:
            return super().add_up(requests, server_round)
        query, model = next(iter(requests.values()))
        assert isinstance(query, Summable)
        total, reply_bytes = query.zero(model), query.reply_bytes(model)
        sizes = query.cohort_sizes(self.conditions.cohort_sizes, model)
        rows_used = list(map(query.rows_used, self.rows))

        def ask(present: Mapping[int, Request]) -> Iterator[Failure | None]:
            cohorts = form_cohorts(present, rows_used, sizes)
            outcomes = self.deliver_cohorts(cohorts, self._window(reply_bytes))
            for cohort, outcome in zip(cohorts, outcomes, strict=True):
                if isinstance(outcome, Failure):
                    outcome = Subtotal(None, dict.fromkeys(cohort, outcome))
                if outcome.sums:
                    total.add(outcome.sums)
                self._bytes_up += reply_bytes * (len(cohort) - len(outcome.failures))
                yield from map(outcome.failures.get, cohort)

        heard = self._with_quorum(requests, _bytes_by_client(requests), server_round, ask)
        return total, [client for client, _ in heard]

    def follow_up(self, requests: Mapping[int, Request]) -> dict[int, Any]:
        """Each client's reply or `Failure`, for small requests that complete an exchange. They are
        sent once, and have no quorum and no simulated failures of their own."""
        self._bytes_down += sum(_bytes_by_client(requests).values())
        return dict(zip(requests, self._replies(requests, self._window(0)), strict=True))

    def attendance(self) -> dict[str, int]:
        return {"clients": self._heard}

    def take_traffic(self) -> dict[str, int]:
        traffic = {"bytes_up": self._bytes_up, "bytes_down": self._bytes_down}
        self._bytes_up = self._bytes_down = 0
        return traffic

    def _with_quorum(
        self,
        requests: Mapping[int, Request],
        request_bytes: Mapping[int, int],
        server_round: int,
        ask: Callable[[Mapping[int, Request]], Iterator[Any]],
    ) -> Iterator[tuple[int, Any]]:
        """`ask` gives an outcome for each client that no simulated failure keeps away."""
        outages, quorum = self.conditions.outages, self.conditions.quorum

        def ask_all(clients: Sequence[int]) -> Iterator[Any]:
            absent = outages.absences(server_round, clients) if outages else {}
            reached = (client for client in clients if absent.get(client) is not DROPPED)
            self._bytes_down += sum(request_bytes[client] for client in reached)
            outcomes = ask({client: requests[client] for client in clients if client not in absent})
            return (absent[client] if client in absent else next(outcomes) for client in clients)

        # No later round makes up for missing sums, so those wait for clients that are away.
        patience = 0 if server_round else self.conditions.timeout
        self._heard = 0
        for answer in quorum.replies(server_round, list(requests), ask_all, patience, self._gone):
            self._heard += 1
            yield answer

    def _replies(
        self, requests: Mapping[int, Request], window: int, shaped_like: Sums | None = None
    ) -> Iterator[Any]:
        for request, outcome in zip(requests.values(), self.deliver(requests, window), strict=True):
            if not isinstance(outcome, Failure):
                self._bytes_up += count_bytes(tensors_in(outcome))
            yield validated(outcome, request, shaped_like)

    def _window(self, reply_bytes: int) -> int:
        affordable = min(_BYTES_IN_FLIGHT // max(reply_bytes, 1), _MOST_IN_FLIGHT)
        return max(affordable, 2 * self.conditions.workers)


def _bytes_by_client(requests: Mapping[int, Request]) -> dict[int, int]:
    """Many clients get the same request or the same model, which is measured only once."""
    by_model = {id(request.model): request for request in requests.values()}
    of_models = {key: count_bytes(*request.model_tensors()) for key, request in by_model.items()}
    queries = {id(query): query for query, _ in requests.values()}
    of_queries = {key: count_bytes(query.tensors()) for key, query in queries.items()}
    return {
        client: of_models[id(model)] + of_queries[id(query)]
        for client, (query, model) in requests.items()
    }
