"""From one logit per bit to a score per class."""

from collections.abc import Sequence

import numpy as np

_HARD_VOTE = 4.0  # the logit that a thresholded bit counts as; it cannot change a prediction


def row_distances(codebook: np.ndarray) -> np.ndarray:
    """The Hamming distance of every pair of codewords."""
    distances = (codebook.shape[1] - codebook @ codebook.T) // 2
    return distances[np.triu_indices(len(codebook), 1)]


def decode(
    logits: np.ndarray, codebook: np.ndarray, decoding: str, erased: Sequence[int] = ()
) -> np.ndarray:
    """Rows x classes, whose softmax is the probabilities. Their argmax is the prediction, so ties
    go to the lowest class number.

    `soft` ranks codewords by their likelihood under the bits; `hamming` first thresholds each
    logit (above 0 is a one). Bits see the same image and are far from independent, so the
    log-odds between two classes is the mean over the bits that tell them apart, not the sum.
    The `erased` bits have no vote; the rest of the codewords decide.
    """
    logits, codebook = (np.delete(array, list(erased), axis=1) for array in (logits, codebook))
    votes = logits if decoding == "soft" else np.where(logits > 0, _HARD_VOTE, -_HARD_VOTE)
    agreement = votes.astype(np.float64) @ codebook.T
    return agreement / (2 * row_distances(codebook).mean() or 1)


def softmax(scores: np.ndarray) -> np.ndarray:
    """In float64, so that near ties keep their order."""
    odds = np.exp(scores.astype(np.float64) - scores.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)
