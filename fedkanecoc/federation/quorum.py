"""Which replies count, and whether there are enough of them."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from fedkanecoc.errors import RunError
from fedkanecoc.federation.failures import Cause, Failure
from fedkanecoc.shares import count_share

Reply = TypeVar("Reply")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5  # seconds between tries


@dataclass(frozen=True)
class Quorum:
    """A client that fails is left out, as long as enough others answer.

    Attributes:
        share: Of the clients that were asked, the share that must answer. Those that a simulation
            makes fail do not count.
        on_failure: Is told the round, the client and the failure.
    """

    share: float = 1
    on_failure: Callable[[int, int, Failure], None] = lambda server_round, client, failure: None

    def replies(
        self,
        server_round: int,
        clients: Sequence[int],
        ask: Callable[[Sequence[int]], Iterable[Reply | Failure]],
        patience: float = 0,
        gone: set[int] | None = None,
    ) -> Iterator[tuple[int, Reply]]:
        """`ask` gives an outcome for each client, in order. Clients that are away are asked again,
        until none has come back for `patience` seconds. Those that stay away are added to `gone`,
        and nobody waits for them until they have answered again."""
        expected, failed, gone = len(clients), 0, set() if gone is None else gone
        last_reply = time.monotonic()
        while clients:
            away, waited = [], time.monotonic() - last_reply
            for client, outcome in zip(clients, ask(clients), strict=True):
                if not isinstance(outcome, Failure):
                    gone.discard(client)
                    yield client, outcome
                    continue
                may_return = outcome.cause in (Cause.AWAY, Cause.DROPOUT) and client not in gone
                if may_return and waited < patience:
                    away.append(client)
                else:
                    if outcome.cause is Cause.AWAY:
                        gone.add(client)
                    if outcome.cause.is_simulated:
                        expected -= 1
                    else:
                        failed += 1
                    self._leave_out(server_round, client, outcome, failed, expected)
            if len(away) < len(clients):
                last_reply = time.monotonic()
            else:
                time.sleep(min(_FIRST_PAUSE + waited / 4, _LONGEST_PAUSE))
            clients = away

    def _leave_out(
        self, server_round: int, client: int, failure: Failure, failed: int, expected: int
    ) -> None:
        if failure.cause is Cause.FATAL:
            raise RunError(f"{failure.in_words(server_round, client)}.")
        self.on_failure(server_round, client, failure)
        needed = max(1, count_share(expected, self.share))
        if expected - failed < needed:
            raise RunError(
                f"Round {server_round} has too few replies: {failed} of {expected} clients "
                f"failed, and the quorum is {needed}. Client {client}: {failure.reason}"
            )
