"""Shamir's secret sharing (1979), for many small secrets at once.

A secret is the value at 0 of a random polynomial modulo `PRIME`, and share i its value at i + 1.
Any `threshold` shares give the secret, and fewer say nothing about it.
"""

import hashlib
import os
from functools import lru_cache
from math import prod

import numpy as np

PRIME = 65_521  # the largest in 16 bits, so sums of products are exact in float64


def field_elements(random_bytes: bytes) -> np.ndarray:
    """One from each 8 bytes, so that the remainder's bias is below 2^-48."""
    return (np.frombuffer(random_bytes, "<u8") % PRIME).astype("<u2")


def split(secrets: np.ndarray, holders: int, threshold: int) -> np.ndarray:
    """The shares of each holder, along a new first axis."""
    random = field_elements(os.urandom(8 * (threshold - 1) * secrets.size))
    coefficients = np.concatenate([secrets.ravel(), random]).reshape(threshold, -1)
    return _modulo(_powers(holders, threshold) @ coefficients).reshape(holders, *secrets.shape)


def blinded(shares: np.ndarray, key: bytes, holder: int, threshold: int) -> np.ndarray:
    """Plus this holder's shares of zeros that `key` has split. Shares that were blinded under one
    key combine as before, and fewer than `threshold` of them are random."""
    random = field_elements(hashlib.shake_256(key).digest(8 * (threshold - 1) * shares.size))
    powers = _powers(2 * threshold, threshold)[holder, 1:]
    return _modulo(shares + (powers @ random.reshape(-1, shares.size)).reshape(shares.shape))


def combine(shares: dict[int, np.ndarray]) -> np.ndarray:
    """From at least `threshold` shares, by the numbers of their holders."""
    stacked = np.stack(list(shares.values()), axis=-1)
    return _modulo(stacked @ _lagrange_weights(tuple(shares)))


def _modulo(numbers: np.ndarray) -> np.ndarray:
    return (numbers.astype(np.uint64) % PRIME).astype("<u2")


@lru_cache(maxsize=16)
def _powers(holders: int, threshold: int) -> np.ndarray:
    rows = [[pow(x, power, PRIME) for power in range(threshold)] for x in range(1, holders + 1)]
    return np.array(rows, np.float64)


@lru_cache(maxsize=256)
def _lagrange_weights(holders: tuple[int, ...]) -> np.ndarray:
    """Of the values at these holders' points, in the polynomial's value at 0."""
    points = [holder + 1 for holder in holders]
    weights = []
    for point in points:
        others = [other for other in points if other != point]
        inverse = pow(prod(other - point for other in others), -1, PRIME)
        weights.append(prod(others) * inverse % PRIME)
    return np.array(weights, np.float64)
