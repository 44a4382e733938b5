"""The parties to a masked sum, and who exchanges masks with whom.

Few parties all do with each other. Many stand in a ring, in the order of their random public keys,
and each does with the nearest on both sides (Bell et al. 2020).
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from math import ceil, log2

from fedkanecoc.errors import RunError

KEY_BYTES = 32

_NEIGHBOURS_PER_DOUBLING = 4  # of the parties
_CHANCE_OF_FAILURE = 1e-6  # that some party loses most of its circle, in one sum


@dataclass(frozen=True)
class Ring:
    """A party is known by its place among the public `keys`, which are sorted. Its circle is
    itself and the `reach` nearest parties on each side."""

    keys: tuple[bytes, ...]
    reach: int

    def __post_init__(self) -> None:
        if any(first >= second for first, second in pairwise(self.keys)):
            raise RunError("the clients' keys are not all different and in order")
        if self.reach < least_reach(len(self.keys)):
            raise RunError("it would have too few others to exchange masks with")

    @property
    def circle_size(self) -> int:
        return min(2 * self.reach + 1, len(self.keys))

    @property
    def is_complete(self) -> bool:
        return self.circle_size == len(self.keys)

    @property
    def threshold(self) -> int:
        """Of a circle, so many can take its party's masks off. It is more than half, so that no
        two groups that were told different things can both do so."""
        return self.circle_size // 2 + 1

    def circle(self, party: int) -> list[int]:
        first = 0 if self.is_complete else party - self.reach
        return [(first + step) % len(self.keys) for step in range(self.circle_size)]

    def place_in_circle(self, member: int, of: int) -> int:
        return member if self.is_complete else (member - of + self.reach) % len(self.keys)

    def has_enough(self, party: int, present: Collection[int]) -> bool:
        return sum(member in present for member in self.circle(party)) >= self.threshold


def least_reach(parties: int) -> int:
    return min(parties // 2, _NEIGHBOURS_PER_DOUBLING * ceil(log2(max(parties, 1))) // 2)


@cache
def reach_for(parties: int, lost: int) -> int:
    """The least at which all others keep most of their circle, if so many are lost at random."""
    if not lost:
        return least_reach(parties)
    from scipy.stats import hypergeom

    for reach in range(least_reach(parties), parties // 2):
        if parties * hypergeom.sf(reach, parties - 1, lost, 2 * reach) <= _CHANCE_OF_FAILURE:
            return reach
    return parties // 2
