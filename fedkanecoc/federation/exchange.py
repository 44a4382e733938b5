"""Keeping many clients at work, with few of their replies in memory at a time."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from fedkanecoc.federation.failures import Failure

Ticket = TypeVar("Ticket")
Outcome = TypeVar("Outcome")


def exchange(
    clients: Sequence[int],
    send: Callable[[Sequence[int]], Mapping[int, Ticket]],
    collect: Callable[[Mapping[int, Ticket], float], Mapping[int, Outcome]],
    *,
    window: int,
    timeout: float,
    sizes: Mapping[int, float],
) -> Iterator[Outcome | Failure]:
    """Gives the outcome of each client, in the order of `clients`.

    Args:
        clients: Whom to ask.
        send: Starts these clients' work, and gives a ticket for each.
        collect: Takes tickets and the seconds of silence so far. Waits a moment, and gives the
            outcomes that have arrived.
        window: No client is asked more than this many places ahead of the first unanswered one.
        timeout: After so many seconds of silence, the awaited clients have failed.
        sizes: The rows of the clients, where known. The largest start first, so that no worker is
            left alone with a long job at the end.
    """
    awaited: dict[int, Ticket] = {}
    arrived: dict[int, Outcome | Failure] = {}
    sent = 0
    for place, client in enumerate(clients):
        last_reply = time.monotonic()
        while client not in arrived:
            if unsent := clients[sent : place + window]:
                awaited |= send(sorted(unsent, key=lambda other: -sizes.get(other, 0)))
                sent += len(unsent)
            silence = time.monotonic() - last_reply
            news: Mapping[int, Outcome | Failure] = collect(awaited, silence)
            if not news and silence > timeout:
                news = dict.fromkeys(awaited, Failure(f"no reply within {timeout:g} s"))
            for other, outcome in news.items():
                arrived[other], last_reply = outcome, time.monotonic()
                del awaited[other]
            del news  # which would hold replies after they have been used
        yield arrived.pop(client)
