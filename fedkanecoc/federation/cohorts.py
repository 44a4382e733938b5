"""A cohort is several simulated clients whose part of a total is one piece of work.

Cohorts follow from the clients' rows alone, and each adds up in client order. So a total rounds the
same way on every engine, and with any number of workers.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from torch import Tensor

from fedkanecoc.federation import wire
from fedkanecoc.federation.client import Client
from fedkanecoc.federation.cohort_sizes import CohortSizes
from fedkanecoc.federation.failures import Cause, Failure
from fedkanecoc.federation.query import Member, Request, Summable, SumQuery, Sums, validated

Cohort = Mapping[int, Request]  # by client

_FAILURES = "failures"


class Subtotal(NamedTuple):
    sums: Sums | None  # of the clients that have not failed
    failures: Mapping[int, Failure]

    def encode(self) -> wire.Packet:
        config, tensors = wire.encode(self.sums) if self.sums else ({}, {})
        return wire.Packet({**config, _FAILURES: json.dumps(list(self.failures.items()))}, tensors)

    @classmethod
    def decode(cls, query: Summable[Any], packet: wire.Packet) -> "Subtotal":
        listed = json.loads(packet.config[_FAILURES])
        failures = {client: Failure(reason, Cause(cause)) for client, (reason, cause) in listed}
        return cls(wire.decode(query.sums_type, packet) if packet.tensors else None, failures)


def form_cohorts(
    requests: Mapping[int, Request], rows: Sequence[int], sizes: CohortSizes
) -> list[Cohort]:
    """Of consecutive clients. `rows` has those that each one works on."""
    full = sizes.rows_of_each(sum(rows[client] for client in requests))
    cohorts: list[dict[int, Request]] = []
    held = full
    for client, request in requests.items():
        if held + rows[client] / 2 >= full:
            cohorts.append({})
            held = 0
        cohorts[-1][client] = request
        held += rows[client]
    return list(cohorts)


def work_as_cohort(cohort: Cohort, clients: Sequence[Client]) -> Subtotal:
    """Together if the query can be, and otherwise one by one. A cohort that fails together also
    goes on one by one, since only single replies show whose fault that was."""
    members = [Member(clients[number], query) for number, (query, _) in cohort.items()]
    query, model = next(iter(cohort.values()))
    assert isinstance(query, Summable)
    content = query.content(model)
    if all(client.may_join(content) for client, _ in members):
        with suppress(Exception):
            sums = query.sum_together(members, model.on(members[0].client.device))
            if sums:
                sums.check_finite()
                return Subtotal(sums, {})
    return add_replies(cohort, (outcome_of(clients[c], request) for c, request in cohort.items()))


def add_replies(cohort: Cohort, outcomes: Iterable[Any]) -> Subtotal:
    """`outcomes` has each client's reply or `Failure`."""
    total, failures = None, {}
    query, model = next(iter(cohort.values()))
    shaped_like = query.no_summands(model) if isinstance(query, SumQuery) else None
    for (client, request), outcome in zip(cohort.items(), outcomes, strict=True):
        reply, query = validated(outcome, request, shaped_like), request.query
        assert isinstance(query, Summable)
        if isinstance(reply, Failure):
            failures[client] = reply
        elif total:
            total.add(query.summands(reply, model))
        else:
            total = query.summands(reply, model)
            if len(cohort) > 1:  # a client may have kept its reply
                total = total.converted(Tensor.clone)
    return Subtotal(total, failures)


def outcome_of(client: Client, request: Request) -> Any:
    try:
        return client.answer(*request)
    except Exception as error:
        return Failure.from_error(error)
