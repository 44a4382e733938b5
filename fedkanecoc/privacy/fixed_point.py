"""Tensors as whole numbers modulo 2^48, in which masks cancel exactly.

A float32 becomes one word, in steps of 2^-20. A float64 becomes two: its whole part, and its
fraction in steps of 2^-30. Each party may fill only its own share of a word's range, so no total
can overflow. A larger number is refused, and never clipped.
"""

import numpy as np
import torch

from fedkanecoc.errors import RunError
from fedkanecoc.tensors import Tensors

WORD_BYTES = 6

_SPARE_BITS = 64 - 8 * WORD_BYTES  # the arithmetic is in 64 bits, of which these are never sent
_LARGEST = 2 ** (8 * WORD_BYTES - 1) - 1
_SINGLE_SCALE, _FRACTION_SCALE = 2.0**20, 2.0**30


def count_words(tensors: Tensors) -> int:
    return sum(t.numel() * (2 if t.dtype == torch.float64 else 1) for t in tensors.values())


def encode(tensors: Tensors, parties: int) -> np.ndarray:
    """As uint64, for a sum of so many parties' words."""
    limit, pieces = _LARGEST // parties, [np.zeros(0, np.int64)]
    for name, tensor in sorted(tensors.items()):
        values = tensor.numpy(force=True).astype(np.float64).ravel()
        if tensor.dtype == torch.float64:
            whole = np.rint(values)
            scaled = np.concatenate([whole, (values - whole) * _FRACTION_SCALE])
        else:
            scaled = values * _SINGLE_SCALE
        np.rint(scaled, out=scaled)
        if not -limit <= scaled.min(initial=0) <= scaled.max(initial=0) <= limit:
            raise RunError(f"its {name} is too large to be masked among {parties} clients")
        pieces.append(scaled.astype(np.int64))
    return np.concatenate(pieces).view(np.uint64)


def decode(words: np.ndarray, like: Tensors) -> dict[str, torch.Tensor]:
    """In float64. `like` has the shapes and types that were encoded."""
    signed = (words << _SPARE_BITS).view(np.int64) >> _SPARE_BITS
    tensors, start = {}, 0
    for name, tensor in sorted(like.items()):
        end = start + count_words({name: tensor})
        if tensor.dtype == torch.float64:
            whole, fraction = np.split(signed[start:end], 2)
            values = whole + fraction / _FRACTION_SCALE
        else:
            values = signed[start:end] / _SINGLE_SCALE
        tensors[name], start = torch.tensor(values).view(tensor.shape), end
    return tensors


def pack(words: np.ndarray) -> np.ndarray:
    """As bytes: the low 32 bits of all words, and then the next 16."""
    low, high = words.astype("<u4"), (words >> 32).astype("<u2")
    return np.concatenate([low.view(np.uint8), high.view(np.uint8)])


def unpack(packed: np.ndarray) -> np.ndarray:
    low, high = np.split(packed, [len(packed) // WORD_BYTES * 4])
    return high.view("<u2").astype(np.uint64) << 32 | low.view("<u4")
