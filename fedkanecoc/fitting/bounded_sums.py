"""Totals that a few lying clients cannot take over. The server must see each client's sums."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from fedkanecoc.federation.base import Federation, Wrapper
from fedkanecoc.federation.failures import Failure
from fedkanecoc.federation.query import Request, SumQuery, Sums, Total
from fedkanecoc.federation.wire import tensor_fields
from fedkanecoc.fitting.ridge import could_be_of_rows
from fedkanecoc.models.model import Model
from fedkanecoc.queries.normal_equations import MultiplyKnown, NormalEquations
from fedkanecoc.shares import count_bad

_IMPOSSIBLE = Failure("its sums are not those of any rows")


class BoundedSums(Wrapper):
    """With b bad clients, a client's sums are scaled down until no part of them is larger than
    that of the client in place b + 1. So a liar counts no more than some honest client does."""

    def __init__(
        self,
        federation: Federation,
        bad_share: float,
        on_failure: Callable[[int, int, Failure], None],
    ) -> None:
        super().__init__(federation)
        self.bad, self.on_failure = count_bad(self.size, bad_share), on_failure
        self._factors: dict[int, float] = {}  # of the last total, for those that were scaled

    def total(self, query: SumQuery[Total], model: Model) -> Total:
        if query.needs_weights:  # scores, which fit nothing
            return self.federation.total(query, model)
        total = query.zero(model)
        replies = self._possible_replies(query, model, total)
        # Its products must be scaled as the Gram matrix was.
        if isinstance(query, MultiplyKnown):
            held = dict(replies)
        else:
            held = self._add_all_but_largest(replies, total)
        for client, sums in held.items():
            total.add(sums, self._factors.get(client, 1))
        return total

    def _possible_replies(
        self, query: SumQuery[Total], model: Model, like: Sums
    ) -> Iterator[tuple[int, Total]]:
        requests = dict.fromkeys(range(self.size), Request(query, model))
        for client, sums in self.each(requests, shaped_like=like):
            if isinstance(sums, NormalEquations) and not could_be_of_rows(sums):
                self.on_failure(0, client, _IMPOSSIBLE)
            else:
                yield client, sums

    def _add_all_but_largest(
        self, replies: Iterator[tuple[int, Total]], total: Total
    ) -> dict[int, Total]:
        """Gives those that are not added, and sets their factors. Only they stay in memory."""
        sizes, held, bounds = {}, {}, np.zeros(0)
        self._factors = {}
        for client, sums in replies:
            sizes[client], held[client] = _sizes(sums), sums
            if len(sizes) > self.bad:
                bounds = np.sort(list(sizes.values()), axis=0)[-1 - self.bad]
                for small in [other for other in held if (sizes[other] <= bounds).all()]:
                    total.add(held.pop(small))
        for client in held if len(bounds) else ():
            is_over = sizes[client] > bounds
            self._factors[client] = float((bounds[is_over] / sizes[client][is_over]).min())
        return held


def _sizes(sums: Sums) -> np.ndarray:
    """The Euclidean length of each field."""
    groups = (
        [value] if isinstance(value, torch.Tensor) else value.values()
        for value in tensor_fields(sums).values()
    )
    return np.array([np.linalg.norm([float(t.double().norm()) for t in g]) for g in groups])
