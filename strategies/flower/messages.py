"""Sending Flower messages, and telling a reply's content from a failure."""

import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest

from flwr.app import Array, ArrayRecord, Message, RecordDict
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

from fedkanecoc import npy
from fedkanecoc.federation.exchange import exchange
from fedkanecoc.federation.failures import Cause, Failure
from fedkanecoc.federation.wire import FIRST_CAUSE_CODE
from fedkanecoc.tensors import Tensors

_POLL_SECONDS = 0.002
_UNSENT = Failure("its message could not be sent", Cause.AWAY)


def exchange_messages(
    grid: Grid,
    messages: Mapping[int, Message],
    *,
    window: int,
    timeout: float,
    sizes: Mapping[int, float] | None = None,
) -> Iterator[RecordDict | Failure]:
    """`messages` are by client. The other arguments and the result are as in `exchange`."""

    def send(clients: Sequence[int]) -> dict[int, str | None]:
        # Flower gives no id for a message that it could not take.
        return dict(zip_longest(clients, grid.push_messages([messages[c] for c in clients])))

    def collect(ids: Mapping[int, str | None], silence: float) -> dict[int, RecordDict | Failure]:
        clients = {message_id: client for client, message_id in ids.items() if message_id}
        if len(clients) < len(ids):
            return {client: _UNSENT for client, message_id in ids.items() if not message_id}
        replies = list(grid.pull_messages(list(clients)))
        if not replies:
            time.sleep(min(_POLL_SECONDS + silence / 100, 1))
        return {clients[reply.metadata.reply_to_message_id]: content_of(reply) for reply in replies}

    return exchange(
        list(messages), send, collect, window=window, timeout=timeout, sizes=sizes or {}
    )


def content_of(reply: Message) -> RecordDict | Failure:
    if not reply.has_error():
        return reply.content
    code = reply.error.code
    if code == ErrorCode.UNKNOWN:  # Flower never replaces a dead Ray actor
        return Failure("its worker died", Cause.FATAL)
    # Without the tracebacks that Ray and Flower wrap an error in.
    reason = (reply.error.reason or "").rpartition("occurred. Message: ")[2].removesuffix("'>")
    causes = {ErrorCode.NODE_UNAVAILABLE: Cause.AWAY, FIRST_CAUSE_CODE + Cause.FATAL: Cause.FATAL}
    text = " ".join(reason.split()) or "an error without a message"
    return Failure(text, causes.get(code, Cause.ERROR))


def to_arrays(tensors: Tensors) -> ArrayRecord:
    return ArrayRecord({name: Array(**npy.encode(tensor)) for name, tensor in tensors.items()})
