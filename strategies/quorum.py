"""Which replies count, and whether there are enough of them."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

from flwr.app import Message, RecordDict
from flwr.common.constant import ErrorCode

from fedkanecoc.errors import RunError
from strategies.exchange import error_text, in_order
from strategies.records import count_bytes

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Failure:
    round: int  # 0 for the sums before the first round
    client: int
    reason: str

    def __str__(self) -> str:
        return f"Round {self.round}: client {self.client} failed: {self.reason}"


class Quorum:
    """A client that fails is left out and passed to `on_failure`. Once less than `share` of
    those asked can still count, a RunError is raised."""

    def __init__(self, share: float, on_failure: Callable[[Failure], None]) -> None:
        self.share, self.on_failure = share, on_failure
        self.bytes_up = 0  # of the last exchange, with the refused replies

    def answers(
        self,
        server_round: int,
        asked: Mapping[int, int],
        replies: Iterable[Message],
        read: Callable[[int, RecordDict], Answer],
    ) -> Iterator[tuple[int, Answer]]:
        """What `read` makes of each client's reply, in the order of `asked`, which gives the
        node of each client. `read` refuses one by raising a RunError."""
        needed = max(1, math.ceil(round(self.share * len(asked), 6)))
        self.bytes_up = failed = 0
        for client, reply in zip(asked, in_order(replies, asked.values()), strict=True):
            try:
                if reply is None or reply.has_error():
                    raise RunError(error_text(reply) if reply else "no reply")
                self.bytes_up += count_bytes(reply.content)
                answer = read(client, reply.content)
            except RunError as error:
                reason = str(error)
            except (KeyError, TypeError, ValueError) as error:
                reason = f"its reply is incomplete or unreadable ({error})"
            else:
                yield client, answer
                continue
            failed += 1
            self.on_failure(Failure(server_round, client, reason))
            # Flower never replaces a dead Ray actor, which would fail a share of every round.
            if reply and reply.has_error() and reply.error.code == ErrorCode.UNKNOWN:
                raise RunError(f"Round {server_round}: the worker of client {client} died.")
            if len(asked) - failed < needed:
                raise RunError(
                    f"Round {server_round} has too few replies: {failed} of {len(asked)} clients "
                    f"failed, and the quorum is {needed}. Client {client}: {reason}"
                )
