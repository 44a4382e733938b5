"""Which replies count, and whether there are enough of them."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

from flwr.app import Message, RecordDict
from flwr.common.constant import ErrorCode

from fedkanecoc.errors import RunError
from strategies.exchange import error_text, in_order
from strategies.records import count_bytes

Answer = TypeVar("Answer")
Nodes = Mapping[int, int]  # the node of each client

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5  # seconds between tries


@dataclass(frozen=True)
class Failure:
    round: int  # 0 for sums
    client: int
    reason: str

    def __str__(self) -> str:
        return f"Round {self.round}: client {self.client} failed: {self.reason}"


class Quorum:
    """A client that fails is left out and passed to `on_failure`. Once less than `share` of
    those asked can still count, a RunError is raised. Where clients that are away are asked again,
    that goes on until none has come back for `patience` seconds."""

    def __init__(
        self, share: float, on_failure: Callable[[Failure], None], patience: float = 0
    ) -> None:
        self.share, self.on_failure, self.patience = share, on_failure, patience
        self.bytes_up = 0  # of the last exchange, with the refused replies

    def answers(
        self,
        server_round: int,
        asked: Nodes,
        replies: Iterable[Message],
        read: Callable[[int, RecordDict], Answer],
        ask_again: Callable[[Nodes], Iterable[Message]] | None = None,
    ) -> Iterator[tuple[int, Answer]]:
        """What `read` makes of each client's reply, in the order of `asked`. `read` refuses one
        by raising a RunError. With `ask_again`, clients that are away are waited for."""
        count, needed = len(asked), max(1, math.ceil(round(self.share * len(asked), 6)))
        self.bytes_up = failed = 0
        last_answer = time.monotonic()
        while True:
            away, waited = {}, time.monotonic() - last_answer
            for client, reply in zip(asked, in_order(replies, asked.values()), strict=True):
                code = reply.error.code if reply and reply.has_error() else None
                if code == ErrorCode.NODE_UNAVAILABLE and ask_again and waited < self.patience:
                    away[client] = asked[client]
                    continue
                try:
                    answer = self._read(client, reply, read)
                except RunError as error:
                    failed += 1
                    self.on_failure(Failure(server_round, client, str(error)))
                    # Flower never replaces a dead Ray actor, which would fail in every round.
                    if code == ErrorCode.UNKNOWN:
                        raise RunError(
                            f"Round {server_round}: the worker of client {client} died."
                        ) from None
                    if count - failed < needed:
                        raise RunError(
                            f"Round {server_round} has too few replies: {failed} of {count} "
                            f"clients failed, and the quorum is {needed}. Client {client}: {error}"
                        ) from None
                else:
                    yield client, answer
            if not (away and ask_again):
                return
            if len(away) < len(asked):
                last_answer = time.monotonic()
            else:
                time.sleep(min(_FIRST_PAUSE + waited / 4, _LONGEST_PAUSE))
            asked, replies = away, ask_again(away)

    def _read(
        self, client: int, reply: Message | None, read: Callable[[int, RecordDict], Answer]
    ) -> Answer:
        if reply is None or reply.has_error():
            raise RunError(error_text(reply) if reply else "no reply")
        try:
            self.bytes_up += count_bytes(reply.content)
            return read(client, reply.content)
        except RunError:
            raise
        except Exception as error:  # a reply may hold any bytes
            raise RunError(f"its reply is incomplete or unreadable ({error})") from error
