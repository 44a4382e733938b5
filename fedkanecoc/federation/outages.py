"""Simulated clients that drop out, or answer too late."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from fedkanecoc.federation.failures import Cause, Failure
from fedkanecoc.seeds import generator
from fedkanecoc.shares import count_outages

DROPPED = Failure("it dropped out (simulated)", Cause.DROPOUT)
LATE = Failure("it timed out (simulated)", Cause.STRAGGLER)


@dataclass(frozen=True)
class Outages:
    """In each exchange, the share `dropout` of the clients never gets its request. In a round, the
    share `stragglers` gets it, and answers too late; so its work is never done."""

    dropout: float
    stragglers: float
    seed: int
    _exchanges: Counter[int] = field(default_factory=Counter)  # by round; sums take several

    def absences(self, server_round: int, clients: Sequence[int]) -> dict[int, Failure]:
        self._exchanges[server_round] += 1
        rng = generator(self.seed, "outages", server_round, self._exchanges[server_round])
        shuffled = [clients[place] for place in rng.permutation(len(clients))]
        drops, absent = count_outages(len(clients), self.dropout, self.stragglers)
        late = shuffled[drops:absent] if server_round else []
        return dict.fromkeys(shuffled[:drops], DROPPED) | dict.fromkeys(late, LATE)
