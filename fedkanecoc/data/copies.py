"""Finding examples that occur more than once. A model that has trained on one knows its copies."""

import hashlib

import numpy as np


def number_copies(*parts: np.ndarray) -> list[np.ndarray]:
    """A number for each example of each part, which only its copies share.

    Rows of a table can also be equal by chance, as those of a few yes-or-no columns are. Those
    are different people, and get different numbers.
    """
    is_table = parts[0].ndim == 2
    if is_table:
        parts = tuple(
            np.where(np.isnan(part), np.nan, part + 0.0) for part in parts
        )  # one 0 and NaN
    digests = [hashlib.sha256(example.tobytes()).digest() for part in parts for example in part]
    distinct, numbers = np.unique(np.array(digests, "S32"), return_inverse=True)
    if is_table and len(distinct) < len(numbers):
        by_chance = _expected_occurrences(np.concatenate(parts)) >= 1
        numbers[by_chance] = len(distinct) + np.arange(by_chance.sum())
    return np.split(numbers, np.cumsum([len(part) for part in parts[:-1]]))


def _expected_occurrences(table: np.ndarray) -> np.ndarray:
    """Of each row, if the columns were shuffled independently."""
    expected = np.full(len(table), float(len(table)))
    for column in table.T:
        _, which, counts = np.unique(column, return_inverse=True, return_counts=True)
        expected *= counts[which] / len(table)
        if expected.max() < 1:
            break
    return expected
