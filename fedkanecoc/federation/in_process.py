"""Clients on the threads of this process. Nothing is encoded, and no port is opened.

Threads are enough because torch and the Numba kernels release the interpreter lock.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from typing import Any, Self

from fedkanecoc.federation.client import Client
from fedkanecoc.federation.cohorts import Cohort, outcome_of, work_as_cohort
from fedkanecoc.federation.exchange import exchange
from fedkanecoc.federation.fallible import Conditions, FallibleFederation
from fedkanecoc.federation.query import Request
from fedkanecoc.hardware import threads
from fedkanecoc.plugins import blaming

_POLL_SECONDS = 0.1


class InProcessFederation(FallibleFederation):
    """Use it in a `with` block, which ends its threads.

    Args:
        clients: In the order of their numbers.
        conditions: By default one thread, and a failure of any client raises a `RunError`.
    """

    def __init__(self, clients: Sequence[Client], conditions: Conditions | None = None) -> None:
        rows = [len(client.train) for client in clients]
        super().__init__(len(clients), conditions or Conditions(), rows)
        self.clients = clients
        self._pool = threads(self.conditions.workers)
        self._unanswered = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # Work is left over only if the run broke off or gave up on it, and it may never end.
        self._pool.shutdown(wait=not self._unanswered, cancel_futures=True)

    def deliver(self, requests: Mapping[int, Request], window: int) -> Iterator[Any]:
        jobs = [partial(outcome_of, self.clients[c], request) for c, request in requests.items()]
        return self._run(jobs, [self.rows[client] for client in requests], window)

    def deliver_cohorts(self, cohorts: Sequence[Cohort], window: int) -> Iterator[Any]:
        jobs = [partial(work_as_cohort, cohort, self.clients) for cohort in cohorts]
        return self._run(jobs, self.rows_of(cohorts), window)

    def flush_stores(self) -> None:
        for number, client in enumerate(self.clients):
            with blaming(f"Client {number}"):
                client.store.flush()

    def _run(
        self, jobs: Sequence[Callable[[], Any]], rows: Sequence[int], window: int
    ) -> Iterator[Any]:
        def send(places: Sequence[int]) -> dict[int, Future[Any]]:
            self._unanswered += len(places)
            return {place: self._pool.submit(jobs[place]) for place in places}

        def collect(calls: Mapping[int, Future[Any]], silence: float) -> dict[int, Any]:
            done, _ = wait(calls.values(), _POLL_SECONDS, FIRST_COMPLETED)
            self._unanswered -= len(done)
            return {place: call.result() for place, call in calls.items() if call in done}

        timeout, sizes = self.conditions.timeout, dict(enumerate(rows))
        return exchange(
            range(len(jobs)), send, collect, window=window, timeout=timeout, sizes=sizes
        )
