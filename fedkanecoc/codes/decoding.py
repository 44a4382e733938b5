"""From one logit per bit to a score per class."""

from collections.abc import Sequence

import numpy as np

_FULL_VOTE = 4.0  # the logit of a bit that is sure; a thresholded bit counts as this
_ABSURD = 8  # times the typical size of a row's logits, beyond which a bit has no vote


def row_distances(codebook: np.ndarray) -> np.ndarray:
    """The Hamming distance of every pair of codewords."""
    distances = (codebook.shape[1] - codebook @ codebook.T) // 2
    return distances[np.triu_indices(len(codebook), 1)]


def decode(
    logits: np.ndarray, codebook: np.ndarray, decoding: str, erased: Sequence[int] = ()
) -> np.ndarray:
    """Rows x classes, whose softmax is the probabilities. Their argmax is the prediction, so ties
    go to the lowest class number.

    `soft` ranks codewords by their likelihood under the bits; `bounded` first limits each
    bit's vote, so that a corrupted bit cannot outvote them; `hamming` thresholds
    each (above 0 is a one).

    Bits see the same image and are far from independent, so the
    log-odds between two classes is the mean over the bits that tell them apart, not the sum.
    The `erased` bits have no vote; the rest of the codewords decide.
    """
    logits, codebook = (np.delete(array, list(erased), axis=1) for array in (logits, codebook))
    agreement = _votes(logits.astype(np.float64), decoding) @ codebook.T
    return agreement / (2 * row_distances(codebook).mean() or 1)


def _votes(logits: np.ndarray, decoding: str) -> np.ndarray:
    if decoding == "hamming":
        return np.where(logits > 0, _FULL_VOTE, -_FULL_VOTE)
    if decoding == "soft":
        return logits
    # The bits that are sure all count as much as the typical one, which a minority cannot move.
    typical = np.median(np.abs(logits), axis=1, keepdims=True).clip(min=_FULL_VOTE)
    votes = (logits / _FULL_VOTE).clip(-1, 1) * typical
    return np.where(np.abs(logits) > _ABSURD * typical, 0, votes)


def softmax(scores: np.ndarray) -> np.ndarray:
    """In float64, so that near ties keep their order."""
    odds = np.exp(scores.astype(np.float64) - scores.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)
