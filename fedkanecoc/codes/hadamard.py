"""Hadamard matrices, whose rows are as far apart as rows of ±1 can be."""

from math import isqrt

import numpy as np

_ORDER_TWO = np.array([[1, 1], [1, -1]])


def hadamard(order: int) -> np.ndarray | None:
    """A ±1 matrix with orthogonal rows and a first row and column of ones.

    Built by Paley's two constructions and by doubling; None for an order they do not reach.
    """
    if order == 2:
        return _ORDER_TWO
    if order % 4:
        return None
    if (core := _conference(order - 1)) is not None:
        matrix = core + np.eye(order, dtype=int)
    elif (half := hadamard(order // 2)) is not None:
        matrix = np.kron(_ORDER_TWO, half)
    elif (core := _conference(order // 2 - 1)) is not None:
        diagonal = np.kron(np.eye(order // 2, dtype=int), [[1, -1], [-1, -1]])
        matrix = np.kron(core, _ORDER_TWO) + diagonal
    else:
        return None
    matrix = matrix * matrix[:1]
    return matrix * matrix[:, :1]


def _conference(size: int) -> np.ndarray | None:
    """Paley's conference matrix over the field of `size` elements, a prime or its square."""
    prime = size if _is_prime(size) else isqrt(size)
    if not _is_prime(prime) or size not in (prime, prime**2):
        return None
    character = np.full(prime, -1)
    character[np.arange(prime) ** 2 % prime] = 1
    character[0] = 0
    # An element is a + b sqrt(r), with r a non-square. It is a square if its norm is one.
    b, a = (np.subtract.outer(part, part) for part in np.divmod(np.arange(size), prime))
    norm = a if size == prime else a**2 - character.argmin() * b**2
    matrix = np.pad(character[norm % prime], (1, 0), constant_values=1)
    matrix[:, 0] = 1 if size % 4 == 1 else -1
    matrix[0, 0] = 0
    return matrix


def _is_prime(number: int) -> bool:
    return number > 1 and all(number % factor for factor in range(2, isqrt(number) + 1))
