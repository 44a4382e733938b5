"""Which clients train in a round, and which bits each of them gets."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from fedkanecoc.errors import RunError
from fedkanecoc.plugins import blaming


class Candidates(NamedTuple):
    """What a sampler chooses from. The arrays have an entry for each client."""

    server_round: int
    wanted: int  # how many clients `participation` asks for
    rng: np.random.Generator  # of this round
    examples: np.ndarray  # its training rows; 0 until it has sent an update
    losses: np.ndarray  # the shared model's loss on its rows as last measured; NaN until then


Sampler = Callable[[Candidates], Iterable[int]]


def uniform(candidates: Candidates) -> Iterable[int]:
    return candidates.rng.choice(len(candidates.examples), candidates.wanted, replace=False)


def sample(sampler: Sampler, candidates: Candidates) -> list[int]:
    with blaming("strategy: its sampler failed"):
        clients, size = [int(client) for client in sampler(candidates)], len(candidates.examples)
        if not clients or len(set(clients) & set(range(size))) < len(clients):
            raise RunError(f"it should give different clients from 0 to {size - 1}, not {clients}")
    return clients


def assign_bits(
    clients: list[int], server_round: int, bits: int, bits_each: int
) -> dict[int, tuple[int, ...]]:
    """The bits of each client, both in ascending order.

    Bits are given out in rotation, and each round goes on where the last one stopped. So no bit is
    ever trained more than once less than another.
    """
    if bits_each == bits:
        return dict.fromkeys(sorted(clients), tuple(range(bits)))
    given_before = (server_round - 1) * len(clients) * bits_each
    assignment = {}
    for place, client in enumerate(clients):
        first = given_before + place * bits_each
        assignment[client] = tuple(sorted(bit % bits for bit in range(first, first + bits_each)))
    return dict(sorted(assignment.items()))
