"""Codebooks: a classes x bits matrix of ±1 whose rows are all different."""

import numpy as np

from fedkanecoc.codes.designed import designed_codebook
from fedkanecoc.errors import RunError


def make_codebook(kind: str, classes: int, bits: int, rng: np.random.Generator) -> np.ndarray:
    """A `designed`, `random` or `one-vs-all` codebook. With `bits` 0, its usual length."""
    if kind == "one-vs-all":
        if bits not in (0, classes):
            raise RunError(f"bits: one-vs-all has one bit per class, so {classes}, not {bits}.")
        return 2 * np.eye(classes, dtype=int) - 1
    bits = bits or 2 * classes
    if bits < (needed := (classes - 1).bit_length()):
        raise RunError(f"bits: {classes} classes need at least {needed} bits, not {bits}.")
    return {"designed": designed_codebook, "random": random_codebook}[kind](classes, bits, rng)


def random_codebook(classes: int, bits: int, rng: np.random.Generator) -> np.ndarray:
    """The paper's fair coins, except that a row that repeats an earlier one is drawn again."""
    rows: dict[bytes, np.ndarray] = {}
    while len(rows) < classes:
        row = rng.choice([-1, 1], bits)
        rows[row.tobytes()] = row
    return np.stack(list(rows.values()))
