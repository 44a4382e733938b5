"""From shares of the clients or bits to numbers of them."""

from math import ceil

FEWEST_ROBUST_UPDATES = 3  # of two, no rule can tell the bad one
FEWEST_MASKED = 3  # of two clients, each could subtract its own sums from the total


def sample_size(population: int, share: float) -> int:
    return max(1, round(share * population))


def count_share(population: int, share: float) -> int:
    """Rounded up."""
    return ceil(round(share * population, 6))


def count_bad(clients: int, share: float) -> int:
    """At least one, and fewer than half."""
    return min(max(1, count_share(clients, share)), (clients - 1) // 2)


def count_outages(asked: int, dropout: float, stragglers: float) -> tuple[int, int]:
    """How many clients are made to drop out, and how many to fail in all. One is always left."""
    drops, absent = round(dropout * asked), round((dropout + stragglers) * asked)
    return min(drops, asked - 1), min(absent, asked - 1)
