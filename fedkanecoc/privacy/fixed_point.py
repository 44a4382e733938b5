"""Tensors as whole numbers modulo 2^48, in which masks cancel exactly.

A float32 becomes one word, in steps of 2^-20. A float64 becomes two: its whole part, and its
fraction in steps of 2^-30. Each party may fill only its own share of a word's range, so no total
can overflow. A larger number is refused, and never clipped.
"""

from collections.abc import Iterator

import numpy as np
import torch

from fedkanecoc.errors import RunError
from fedkanecoc.tensors import Tensors

WORD_BYTES = 6

_SPARE_BITS = 64 - 8 * WORD_BYTES  # the arithmetic is in 64 bits, of which these are never sent
_LARGEST = 2 ** (8 * WORD_BYTES - 1) - 1
_SINGLE_SCALE, _FRACTION_SCALE = 2.0**20, 2.0**30
_NUMBERS_PER_PASS = 2**16  # so that they stay in the processor's cache


def count_words(tensors: Tensors) -> int:
    return sum(t.numel() * (2 if t.dtype == torch.float64 else 1) for t in tensors.values())


def encode(tensors: Tensors, parties: int) -> np.ndarray:
    """As uint64, for a sum of so many parties' words."""
    words, limit, start = np.empty(count_words(tensors), "<i8"), _LARGEST // parties, 0
    for name, tensor in sorted(tensors.items()):
        for steps in _in_steps(tensor):
            if not -limit <= float(steps.min()) <= float(steps.max()) <= limit:
                raise RunError(f"its {name} is too large to be masked among {parties} clients")
            words[start : start + len(steps)] = steps
            start += len(steps)
    return words.view("<u8")


def decode(words: np.ndarray, like: Tensors) -> dict[str, torch.Tensor]:
    """In float64. `like` has the shapes and types that were encoded. It overwrites `words`."""
    signed = words.view(np.int64)
    signed <<= _SPARE_BITS
    signed >>= _SPARE_BITS
    tensors, start = {}, 0
    for name, tensor in sorted(like.items()):
        end = start + count_words({name: tensor})
        if tensor.dtype == torch.float64:
            whole, fraction = np.split(signed[start:end], 2)
            values = whole + fraction / _FRACTION_SCALE
        else:
            values = signed[start:end] / _SINGLE_SCALE
        tensors[name], start = torch.from_numpy(values).view(tensor.shape), end
    return tensors


def pack(words: np.ndarray) -> np.ndarray:
    """As bytes: the low 32 bits of all words, and then the next 16."""
    packed = np.empty(len(words) * WORD_BYTES, np.uint8)
    low, high = _halves(packed)
    low[:], high[:] = words.view("<u4")[::2], words.view("<u2")[2::4]
    return packed


def add_packed(total: np.ndarray, packed: np.ndarray) -> None:
    """In place."""
    low, high = _halves(packed)
    total += low
    total.view("<u2")[2::4] += high


def _halves(packed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    low, high = np.split(packed, [len(packed) // WORD_BYTES * 4])
    return low.view("<u4"), high.view("<u2")


def _in_steps(tensor: torch.Tensor) -> Iterator[np.ndarray]:
    """Its words as whole floats, in pieces that are not empty."""
    values = tensor.numpy(force=True).ravel()
    if tensor.dtype != torch.float64:
        for start in range(0, len(values), _NUMBERS_PER_PASS):
            yield np.rint(values[start : start + _NUMBERS_PER_PASS] * np.float32(_SINGLE_SCALE))
    elif len(values):
        whole = np.rint(values)
        yield whole
        yield np.rint((values - whole) * _FRACTION_SCALE)
