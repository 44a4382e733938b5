"""From one logit per bit to a score per class."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_FULL_VOTE = 4.0  # the logit of a bit that is sure; a thresholded bit counts as this
_ABSURD = 8  # times the typical size of a row's logits, beyond which a bit has no vote


def row_distances(codebook: np.ndarray) -> np.ndarray:
    """The Hamming distance of every pair of codewords."""
    distances = (codebook.shape[1] - codebook @ codebook.T) // 2
    return distances[np.triu_indices(len(codebook), 1)]


def decode(
    logits: np.ndarray, codebook: np.ndarray, decoding: str, erased: Sequence[int] = ()
) -> np.ndarray:
    """Score each class by how well the bits agree with its codeword.

    Bits see the same image and are far from independent, so the log-odds between two classes is
    the mean over the bits that tell them apart, and not the sum.

    Args:
        logits: Rows x bits.
        codebook: Classes x bits, of -1 and 1.
        decoding: `soft` takes each logit as it is. `bounded` limits each bit's vote, so that a
            corrupted bit cannot outvote the rest. `hamming` takes only its sign.
        erased: Bits that have no vote.

    Returns:
        Rows x classes. Their softmax is the probabilities, and their argmax the prediction.
    """
    return decode_tensor(torch.tensor(logits, device="cpu"), codebook, decoding, erased).numpy()


def decode_tensor(
    logits: Tensor, codebook: np.ndarray, decoding: str, erased: Sequence[int] = ()
) -> Tensor:
    """As `decode`, in float64, so that near ties keep their order."""
    if erased:
        voting = [bit for bit in range(codebook.shape[1]) if bit not in erased]
        logits, codebook = logits[:, voting], codebook[:, voting]
    votes = _votes(logits.double(), decoding)
    agreement = votes @ torch.tensor(codebook.T, dtype=votes.dtype, device=votes.device)
    return agreement / float(2 * row_distances(codebook).mean() or 1)


def _votes(logits: Tensor, decoding: str) -> Tensor:
    if decoding == "hamming":
        return ((logits > 0).double() * 2 - 1) * _FULL_VOTE
    if decoding == "soft":
        return logits
    # The bits that are sure all count as much as the median one, which a minority cannot move.
    sizes, bits = logits.abs(), logits.shape[1]
    middle = sizes.sort(dim=1).values[:, (bits - 1) // 2 : bits // 2 + 1]
    typical = middle.mean(dim=1, keepdim=True).clamp(min=_FULL_VOTE)
    votes = (logits / _FULL_VOTE).clamp(-1, 1) * typical
    return votes.masked_fill(sizes > _ABSURD * typical, 0)
