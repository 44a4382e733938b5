"""Sums from which every score can be worked out again, for blocks of independent rows.

Tallies are blocks x `KINDS` x classes. A bootstrap then resamples blocks, at the cost of a product
of small matrices.
"""

import numpy as np

from fedkanecoc.metrics import share_below

# The rows that are of a class, that are given it, and both. Then, for the AUC, the share of the
# other side that each row is ranked right against: summed over the class's rows, and over the rest.
KINDS = TRUE, PREDICTED, CORRECT, POSITIVES_PLACED, NEGATIVES_PLACED = range(5)


def tally(
    labels: np.ndarray, probabilities: np.ndarray, groups: np.ndarray, blocks: int
) -> np.ndarray:
    """The rows of a group go into one block. Blocks may stay empty."""
    classes, predicted = probabilities.shape[1], probabilities.argmax(axis=1)
    distinct, which = np.unique(groups, return_inverse=True)
    block = np.random.default_rng(0).permutation(len(distinct))[which] % blocks

    sums = np.zeros((blocks, len(KINDS), classes))
    np.add.at(sums[:, TRUE], (block, labels), 1)
    np.add.at(sums[:, PREDICTED], (block, predicted), 1)
    np.add.at(sums[:, CORRECT], (block, labels), predicted == labels)
    for label in np.unique(labels):
        scores, is_positive = probabilities[:, label], labels == label
        if not is_positive.all():
            ours, others = scores[is_positive], scores[~is_positive]
            placed = share_below(others, ours), 1 - share_below(ours, others)
            sums[:, POSITIVES_PLACED, label] = np.bincount(block[is_positive], placed[0], blocks)
            sums[:, NEGATIVES_PLACED, label] = np.bincount(block[~is_positive], placed[1], blocks)
    return sums
