"""Simulated clients that drop out, or answer too late."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from fedkanecoc.federation.failures import Cause, Failure
from fedkanecoc.seeds import generator
from fedkanecoc.shares import count_outages

Outcome = TypeVar("Outcome")

DROPPED = Failure("it dropped out (simulated)", Cause.DROPOUT)
LATE = Failure("it timed out (simulated)", Cause.STRAGGLER)


@dataclass(frozen=True)
class Outages:
    """In each exchange, the share `dropout` of the clients never gets its request. In a round, the
    share `stragglers` trains, and its replies are lost."""

    dropout: float
    stragglers: float
    seed: int
    _exchanges: Counter[int] = field(default_factory=Counter)  # by round; sums take several

    def disrupt(
        self,
        server_round: int,
        clients: Sequence[int],
        ask: Callable[[Sequence[int]], Iterable[Outcome]],
    ) -> Iterator[Outcome | Failure]:
        self._exchanges[server_round] += 1
        rng = generator(self.seed, "outages", server_round, self._exchanges[server_round])
        shuffled = [clients[place] for place in rng.permutation(len(clients))]
        drops, absent = count_outages(len(clients), self.dropout, self.stragglers)
        dropped, late = set(shuffled[:drops]), set(shuffled[drops:absent] if server_round else ())
        outcomes = iter(ask([client for client in clients if client not in dropped]))
        for client in clients:
            outcome = DROPPED if client in dropped else next(outcomes)
            yield LATE if client in late else outcome
