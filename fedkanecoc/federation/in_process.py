"""Clients on the threads of this process. Nothing is encoded, and no port is opened.

Threads are enough because torch and the Numba kernels release the interpreter lock.
"""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, Self

from fedkanecoc.federation.client import Client
from fedkanecoc.federation.exchange import exchange
from fedkanecoc.federation.failures import Failure
from fedkanecoc.federation.fallible import Conditions, FallibleFederation
from fedkanecoc.federation.query import Request
from fedkanecoc.hardware import threads

_POLL_SECONDS = 0.1


class InProcessFederation(FallibleFederation):
    """Use it in a `with` block, which ends its threads.

    Args:
        clients: In the order of their numbers.
        conditions: By default one thread, and a failure of any client raises a `RunError`.
    """

    def __init__(self, clients: Sequence[Client], conditions: Conditions | None = None) -> None:
        super().__init__(len(clients), conditions or Conditions())
        self.clients = clients
        self._sizes = {number: len(client.train) for number, client in enumerate(clients)}
        self._pool = threads(self.conditions.workers)
        self._unanswered = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # Work is left over only if the run broke off or gave up on it, and it may never end.
        self._pool.shutdown(wait=not self._unanswered, cancel_futures=True)

    def deliver(self, requests: Mapping[int, Request], window: int) -> Iterator[Any]:
        def send(clients: Sequence[int]) -> dict[int, Future[Any]]:
            self._unanswered += len(clients)
            return {c: self._pool.submit(_answer, self.clients[c], requests[c]) for c in clients}

        def collect(calls: Mapping[int, Future[Any]], silence: float) -> dict[int, Any]:
            done, _ = wait(calls.values(), _POLL_SECONDS, FIRST_COMPLETED)
            self._unanswered -= len(done)
            return {client: call.result() for client, call in calls.items() if call in done}

        timeout, sizes = self.conditions.timeout, self._sizes
        return exchange(list(requests), send, collect, window=window, timeout=timeout, sizes=sizes)


def _answer(client: Client, request: Request) -> Any:
    try:
        return client.answer(*request)
    except Exception as error:
        return Failure.from_error(error)
