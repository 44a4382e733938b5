"""The designed codebook: balanced columns, and rows as far apart as they can be made.

Hadamard columns meet Plotkin's bound at the usual two bits per class. A local search, which
swaps two entries of a column and so keeps it balanced, serves the other lengths.
"""

from itertools import count

import numpy as np

from fedkanecoc.codes.decoding import row_distances
from fedkanecoc.codes.hadamard import hadamard

_SEARCH_BUDGET = 4000  # entries over all starting points: a small code gets many tries
_CROWDING = 4.0  # a pair of rows costs this many times more for each bit it is closer


def designed_codebook(classes: int, bits: int, rng: np.random.Generator) -> np.ndarray:
    """The best of several searches. Needs `2 ** bits >= classes`."""
    tries = min(max(_SEARCH_BUDGET // (classes * bits), 1), 20)
    starts = [make(classes, bits, rng) for make in (_hadamard_code, _parity_code) * tries]
    # A search lowers the total cost but may lose distance, so its start competes too.
    return max(starts + [_spread_rows(start) for start in starts], key=_quality)


def _quality(code: np.ndarray) -> tuple[int, int, int]:
    """Minimum distance, then distinct columns (repeats err together), then few close pairs."""
    distances = row_distances(code)
    questions = {column.tobytes() for column in (code * code[0]).T}
    return distances.min(), len(questions), -np.sum(distances == distances.min())


def _parity_code(classes: int, bits: int, rng: np.random.Generator) -> np.ndarray:
    """Binary numbers with greedily chosen parity bits, and their complements.

    Its rows are distinct and its columns balanced at any length, and it is good when short.
    """
    digits = (classes - 1).bit_length() - 1
    numbers = np.arange(2**digits)
    parity = np.bitwise_count(numbers[:, None] & numbers).astype(int) % 2
    masks = [0, *(2**digit for digit in range(digits))]
    while len(masks) < bits:
        # The code is linear, so its distances are the weights of its rows and their complements.
        ones = parity[1:, masks].sum(axis=1, keepdims=True) + parity[1:]
        crowding = np.cosh((ones - (len(masks) + 1) / 2) * np.log(_CROWDING)).sum(axis=0)
        masks.append(rng.choice(np.flatnonzero(np.isclose(crowding, crowding.min()))))
    number, complement = np.divmod(np.arange(classes), 2)
    return rng.permutation(2 * (parity[number][:, masks] ^ complement[:, None]) - 1)


def _hadamard_code(classes: int, bits: int, rng: np.random.Generator) -> np.ndarray:
    """Equidistant blocks side by side, each with its rows shuffled, cut to size."""
    blocks = map(_equidistant_block, count(classes + classes % 2, 2))
    block = next(block for block in blocks if block is not None)
    shuffled = [
        rng.permutation(rng.permutation(block), axis=1) for _ in range(0, bits, len(block.T))
    ]
    code = np.hstack(shuffled)[:classes, :bits]
    for column in code.T:  # cutting more than one row can unbalance a column
        while abs(excess := column.sum()) > 1:
            column[rng.choice(np.flatnonzero(column == np.sign(excess)))] *= -1
    return code


def _equidistant_block(rows: int) -> np.ndarray | None:
    """Balanced columns over an even number of rows that are all equally far apart."""
    if (matrix := hadamard(rows)) is not None:
        return matrix[:, 1:]
    if (matrix := hadamard(2 * rows)) is not None:
        return matrix[matrix[:, 1] > 0, 2:]
    return None


def _spread_rows(start: np.ndarray) -> np.ndarray:
    """Make the best swap in each column in turn, until none lowers the cost of close pairs."""
    code = start.copy()
    distances = (code.shape[1] - code @ code.T) / 2
    np.fill_diagonal(distances, np.inf)
    improved = True
    while improved:
        improved = False
        for column in code.T:
            cost = _CROWDING ** (distances.min() - distances)
            agree = np.outer(column, column)
            change = cost * np.where(agree > 0, 1 / _CROWDING - 1, _CROWDING - 1)
            of_flip = change.sum(axis=1)
            # The two swapped rows still differ in this column, so their own pair is unchanged.
            of_swap = np.where(agree < 0, np.add.outer(of_flip, of_flip) - 2 * change, np.inf)
            if of_swap.min() < -1e-6:
                column[list(np.unravel_index(of_swap.argmin(), of_swap.shape))] *= -1
                distances += (agree - np.outer(column, column)) / 2
                improved = True
    return code
