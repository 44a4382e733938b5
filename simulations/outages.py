"""Clients that drop out or answer too late, as the server would see them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

from flwr.app import Error, Message
from flwr.common.constant import ErrorCode

from fedkanecoc.seeds import generator
from fedkanecoc.settings import Settings, sample_size
from strategies.exchange import Link

DROPPED, LATE = "it dropped out (simulated)", "it timed out (simulated)"


@dataclass(frozen=True)
class UnreliableLink(Link):
    """A client that drops out never gets its message. A late one trains, and its reply is lost."""

    settings: Settings
    _exchanges: Counter[int] = field(default_factory=Counter)  # by round; sums take several

    def exchange(
        self,
        messages: Sequence[Message],
        reply_bytes: int,
        cost: Callable[[Message], float] = lambda _: 0,
    ) -> Iterator[Message]:
        server_round = int(messages[0].metadata.group_id)
        self._exchanges[server_round] += 1
        rng = generator(self.settings.seed, "outages", server_round, self._exchanges[server_round])
        order = [messages[place] for place in rng.permutation(len(messages))]
        drops, absent = self.settings.outages(len(messages))
        late = {m.metadata.dst_node_id: m for m in order[drops:absent] if server_round}
        gone = {m.metadata.dst_node_id for m in order[:drops]}
        sent = [message for message in messages if message.metadata.dst_node_id not in gone]

        def in_time(reply: Message) -> Message:
            if message := late.get(reply.metadata.src_node_id):
                return Message(Error(ErrorCode.REPLY_MESSAGE_UNAVAILABLE, LATE), reply_to=message)
            return reply

        return chain(
            (
                Message(Error(ErrorCode.NODE_UNAVAILABLE, DROPPED), reply_to=m)
                for m in order[:drops]
            ),
            map(in_time, super().exchange(sent, reply_bytes, cost)),
        )


def round_quorum(settings: Settings) -> float:
    """The share of a round's sampled clients that must answer: `quorum` of those that are not
    made to fail."""
    sampled = sample_size(settings.clients, settings.participation)
    _, absent = settings.outages(sampled)
    return settings.quorum * (1 - absent / sampled)
