"""A federation is an algorithm's only way to reach clients."""

from collections.abc import Iterator, Mapping
from typing import Any

from fedkanecoc.federation.query import Request, SumQuery, Sums, Total
from fedkanecoc.models.model import Model


class Federation:
    size: int  # clients, numbered from 0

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
        total = query.zero(model)
        requests = dict.fromkeys(range(self.size), Request(query, model))
        for _, sums in self.each(requests, shaped_like=total):
            total.add(sums)
        return total

    def attendance(self) -> dict[str, int]:
        """For a row of metrics: the `clients` that answered last, if there are clients."""
        return {}

    def take_traffic(self) -> dict[str, int]:
        """For a row of metrics: the bytes that were sent since the last call, if any are sent."""
        return {}
