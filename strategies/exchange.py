"""Sending many messages through a Grid, with few of them in memory at a time."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from flwr.app import Error, Message
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

_POLL_SECONDS, _UNSENT = 0.002, "unsent-"
_BYTES_IN_FLIGHT = 2**28


@dataclass(frozen=True)
class Link:
    """A Grid, how many clients can work at once, and how long to wait for them."""

    grid: Grid
    workers: int
    timeout: float

    def exchange(
        self,
        messages: Sequence[Message],
        reply_bytes: int,
        cost: Callable[[Message], float] = lambda _: 0,
    ) -> Iterator[Message]:
        window = max(2 * self.workers, min(_BYTES_IN_FLIGHT // reply_bytes, 64))
        return exchange(self.grid, messages, window=window, timeout=self.timeout, cost=cost)


def exchange(
    grid: Grid,
    messages: Sequence[Message],
    *,
    window: int,
    timeout: float,
    cost: Callable[[Message], float] = lambda _: 0,
) -> Iterator[Message]:
    """Starts sending at once, and gives one reply per message, as they arrive. After `timeout`
    seconds of silence, the awaited ones are error replies.

    No message goes out more than `window` places ahead of the first unanswered one, which
    bounds the replies that a reader must hold to put them in order. Of those that may go, the
    costliest go first, so that no worker is left alone with a long job at the end.
    """
    awaited: dict[str, int] = {}
    sent = 0

    def push() -> None:
        nonlocal sent
        limit = min(min(awaited.values(), default=sent) + window, len(messages))
        if places := sorted(range(sent, limit), key=lambda place: -cost(messages[place])):
            ids = grid.push_messages([messages[place] for place in places])
            # Flower gives no id for a message that it could not take.
            for place, message_id in zip_longest(places, ids):
                awaited[message_id or f"{_UNSENT}{place}"] = place
            sent = limit

    def failed(message_id: str, error: Error) -> Message:
        """As from the node itself: Flower's own error replies come from the SuperLink."""
        return Message(error, reply_to=messages[awaited.pop(message_id)])

    def arrived(reply: Message) -> Message:
        if reply.has_error():
            return failed(reply.metadata.reply_to_message_id, reply.error)
        del awaited[reply.metadata.reply_to_message_id]
        return reply

    def pull() -> Iterator[Message]:
        last_reply = time.monotonic()
        while awaited:
            silence = time.monotonic() - last_reply
            if unsent := [message_id for message_id in awaited if message_id.startswith(_UNSENT)]:
                error = Error(ErrorCode.NODE_UNAVAILABLE, "its message could not be sent")
                replies = [failed(message_id, error) for message_id in unsent]
            elif not (replies := list(map(arrived, grid.pull_messages(list(awaited))))):
                if silence <= timeout:
                    time.sleep(min(_POLL_SECONDS + silence / 100, 1))
                    continue
                error = Error(ErrorCode.REPLY_MESSAGE_UNAVAILABLE, f"no reply within {timeout:g} s")
                replies = [failed(message_id, error) for message_id in list(awaited)]
            while replies:
                yield replies.pop()
            push()
            last_reply = time.monotonic()

    push()
    return pull()


def in_order(replies: Iterable[Message], nodes: Iterable[int]) -> Iterator[Message | None]:
    """The reply of each node in turn, or None. Holds only those that came early."""
    early: dict[int, Message] = {}
    arriving = iter(replies)
    for node in nodes:
        while node not in early and (reply := next(arriving, None)) is not None:
            early[reply.metadata.src_node_id] = reply
        yield early.pop(node, None)


def error_text(reply: Message) -> str:
    """What went wrong on a client, without the tracebacks that Ray and Flower wrap it in."""
    reason = (reply.error.reason or "").rpartition("occurred. Message: ")[2]
    return " ".join(reason.removesuffix("'>").split()) or "an error without a message"
