"""Which rows a pass over a client's data shows, and how each is turned."""

from math import ceil

import numpy as np
from torch import Tensor

from fedkanecoc.features.symmetries import symmetries


def steps_of_passes(rows: int, batch_size: int, steps: int) -> list[int]:
    """Whole passes, and then one that is cut short if any steps are left."""
    per_pass = ceil(rows / batch_size)
    return [min(left, per_pass) for left in range(steps, 0, -per_pass)]


def draw_pass(rng: np.random.Generator, count: int, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """So many of `count` rows in a random order, and one of the eight symmetries for each."""
    return rng.permutation(count)[:rows], rng.integers(8, size=rows)


def turned(inputs: Tensor, turns: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Each row of flat pixels under its own symmetry."""
    return inputs.gather(1, symmetries(shape, inputs.device).index_select(0, turns))
