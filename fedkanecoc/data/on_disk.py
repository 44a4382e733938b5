"""Many images in a temporary file, so that only a few are in memory at a time.

A memory map would do for reading, but choosing rows from one copies them all into memory.
"""

import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from math import prod
from typing import Any, TypeAlias

import numpy as np

from fedkanecoc.storage import cache_folder

MOST_IN_MEMORY = 2**27  # bytes of one array of examples
_BYTES_PER_PIECE = 2**22

# An array or `OnDisk`, with rows as the first axis. `pieces` reads either.
Examples: TypeAlias = Any


class _File:
    """It has no name, and is gone once nothing refers to it."""

    def __init__(self, parts: Iterable[np.ndarray]) -> None:
        self._file, self._lock = tempfile.TemporaryFile(dir=cache_folder()), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        for part in parts:
            self._file.write(np.ascontiguousarray(part).data)

    def read(self, rows: np.ndarray, out: np.ndarray) -> None:
        with self._lock:
            for row, example in zip(rows.tolist(), out, strict=True):
                self._file.seek(row * example.nbytes)
                self._file.readinto(example.data)


class OnDisk:
    """Like an array that cannot be changed. Choosing rows reads nothing; `np.asarray` does."""

    def __init__(self, file: _File, rows: np.ndarray, like: np.ndarray) -> None:
        self._file, self._rows, self._like = file, rows, like[:0]
        self.shape, self.dtype, self.ndim = (len(rows), *like.shape[1:]), like.dtype, like.ndim

    def __len__(self) -> int:
        return len(self._rows)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        array = np.empty(self.shape, self.dtype)
        self._file.read(self._rows, array)
        return array.astype(dtype or self.dtype, copy=False)

    def __iter__(self) -> Iterator[np.ndarray]:
        return chain.from_iterable(pieces(self))

    def __getitem__(self, key: Any) -> Examples:
        if isinstance(key, int | np.integer):
            return np.asarray(self[[key]])[0]
        if not isinstance(key, tuple):
            return OnDisk(self._file, self._rows[key], self._like)

        rows, within = key[0], (slice(None), *key[1:])
        if prod(self._like[within].shape[1:]) == prod(self.shape[1:]):  # an axis of length 1
            return OnDisk(self._file, self._rows[rows], self._like[within])
        return mapped(lambda piece: piece[within], self[rows])


def pieces(examples: Examples) -> Iterator[np.ndarray]:
    """In order. There is at least one, which may be empty."""
    size = rows_per_piece(examples.shape[1:], examples.dtype)
    for start in range(0, max(len(examples), 1), size):
        yield np.asarray(examples[start : start + size])


def rows_per_piece(shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    return _BYTES_PER_PIECE // (prod(shape) * dtype.itemsize) + 1


def gathered(parts: Iterable[np.ndarray], count: int) -> Examples:
    """The `count` rows of these parts: on disk if they are many images."""
    parts = iter(parts)
    first = next(parts)
    size = count * prod(first.shape[1:]) * first.itemsize
    if first.ndim > 3 and size > MOST_IN_MEMORY:
        return OnDisk(_File(chain([first], parts)), np.arange(count), first)
    return np.concatenate([first, *parts])


def mapped(function: Callable[[np.ndarray], np.ndarray], examples: Examples) -> Examples:
    return gathered(map(function, pieces(examples)), len(examples))


def joined(parts: list[Examples]) -> Examples:
    if not any(isinstance(part, OnDisk) for part in parts):
        return np.concatenate(parts)
    return gathered(chain.from_iterable(map(pieces, parts)), sum(map(len, parts)))
