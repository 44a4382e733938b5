"""From shares of the clients or bits to numbers of them."""

FEWEST_ROBUST_UPDATES = 3  # of two, no rule can tell the bad one


def sample_size(population: int, share: float) -> int:
    return max(1, round(share * population))


def count_outages(asked: int, dropout: float, stragglers: float) -> tuple[int, int]:
    """How many clients are made to drop out, and how many to fail in all. One is always left."""
    drops, absent = round(dropout * asked), round((dropout + stragglers) * asked)
    return min(drops, asked - 1), min(absent, asked - 1)
