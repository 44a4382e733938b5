"""What a curious server can read from sums. The rows are those of the design matrix."""

import numpy as np
from sklearn.metrics import roc_auc_score


def whole_gram(equations):
    width = equations.by_class.shape[1]
    upper = np.zeros((width, width))
    for row, strip in equations.strips().items():
        upper[row : row + len(strip), row:] = strip.numpy()
    return np.triu(upper) + np.triu(upper, 1).T


def rows_in_span(gram, candidates):
    """Which candidates have nothing in the null space. Each row behind the sums is such a one, so
    a null space singles them out, and leaves few enough unknowns to solve for them."""
    energies, axes = np.linalg.eigh(gram)
    null_space = axes[:, energies < 1e-8 * energies[-1]]
    return np.linalg.norm(candidates @ null_space, axis=1) < 3e-3 * np.linalg.norm(
        candidates, axis=1
    )


def likeness_to_class_sum(equations, label, row):
    """The cosine, which is 1 if the class's sum is that row."""
    total = equations.by_class[label].numpy()
    return total @ row / max(np.linalg.norm(total) * np.linalg.norm(row), 1e-12)


def membership_auc(gram, members, others):
    """By leverage: the matrix explains its own rows better. 0.5 is a guess."""
    energies, axes = np.linalg.eigh(gram)
    inverse = axes / energies.clip(1e-8 * energies[-1]) @ axes.T
    rows = np.concatenate([members, others])
    is_other = np.arange(len(rows)) >= len(members)
    return roc_auc_score(is_other, np.sum(rows @ inverse * rows, axis=1))
