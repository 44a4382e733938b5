"""A federation is an algorithm's only way to reach clients."""

from collections.abc import Iterator, Mapping
from math import inf
from typing import Any

from fedkanecoc.federation.query import Request, SumQuery, Sums, Total
from fedkanecoc.models.model import Model


class Federation:
    size: int  # clients, numbered from 0
    is_masked = False  # whether `add_up` shows the server no single reply
    has_cohorts = False  # whether `add_up` spares the single replies, and so is the faster
    most_unknowns: float = inf  # that products of rows may have, or the clients would refuse
    without_classes: tuple[int, ...] = ()  # whose training rows the clients are to leave out

    def each(
        self,
        requests: Mapping[int, Request],
        server_round: int = 0,
        shaped_like: Sums | None = None,
    ) -> Iterator[tuple[int, Any]]:
        """Send each client its request, and give those that answered with their replies.

        The order is that of `requests`, whichever answers first, so that sums round the same way in
        every run.

        Args:
            requests: By client.
            server_round: Counts from 1. It is 0 for the sums before and between the rounds.
            shaped_like: For sums, the shapes that a reply must have.
        """
        raise NotImplementedError

    def total(self, query: SumQuery[Total], model: Model) -> Total:
        """Ask all clients, and add up their sums in float64."""
        total, _ = self.add_up(dict.fromkeys(range(self.size), Request(query, model)))
        return total

    def add_up(
        self, requests: Mapping[int, Request], server_round: int = 0
    ) -> tuple[Any, list[int]]:
        """The total of the clients' sums, and who has contributed. The arguments are as in `each`,
        and the requests differ at most in what `for_all` leaves out."""
        query, model = next(iter(requests.values()))
        assert isinstance(query, SumQuery)
        total, contributors = query.zero(model), []
        for client, sums in self.each(requests, server_round, shaped_like=total):
            total.add(sums)
            contributors.append(client)
        return total, contributors

    def shows_single_scores(self) -> bool:
        """Whether `each` may ask for a client's scores on its held-out rows."""
        return True

    def flush_stores(self) -> None:
        """Before a checkpoint: have all that the clients remember on disk."""

    def attendance(self) -> dict[str, int]:
        """For a row of metrics: the `clients` that answered last, if there are clients."""
        return {}

    def take_traffic(self) -> dict[str, int]:
        """For a row of metrics: the bytes that were sent since the last call, if any are sent."""
        return {}


class Wrapper(Federation):
    """Passes everything on to another federation. A subclass changes a part of that."""

    def __init__(self, federation: Federation) -> None:
        self.federation, self.size = federation, federation.size
        self.is_masked, self.most_unknowns = federation.is_masked, federation.most_unknowns
        self.has_cohorts = federation.has_cohorts

    def each(
        self,
        requests: Mapping[int, Request],
        server_round: int = 0,
        shaped_like: Sums | None = None,
    ) -> Iterator[tuple[int, Any]]:
        return self.federation.each(requests, server_round, shaped_like)

    def total(self, query: SumQuery[Total], model: Model) -> Total:
        return self.federation.total(query, model)

    def add_up(
        self, requests: Mapping[int, Request], server_round: int = 0
    ) -> tuple[Any, list[int]]:
        return self.federation.add_up(requests, server_round)

    def flush_stores(self) -> None:
        self.federation.flush_stores()

    def attendance(self) -> dict[str, int]:
        return self.federation.attendance()

    def take_traffic(self) -> dict[str, int]:
        return self.federation.take_traffic()
