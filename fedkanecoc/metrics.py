"""The scores of a model on one split."""

import numpy as np
from scipy.stats import rankdata


def score(labels: np.ndarray, probabilities: np.ndarray) -> dict[str, float | None]:
    """Macro averages are over the classes in `labels`. AUC is one-vs-rest, as in MedMNIST,
    and None if there is only one class."""
    present = np.unique(labels)
    auc = (
        _mean_auc(labels[:, None] == present, probabilities[:, present])
        if len(present) > 1
        else None
    )
    counts = confusion(labels, probabilities.argmax(axis=1), probabilities.shape[1])
    return score_confusion(counts) | {"auc": auc}


def _mean_auc(one_hot: np.ndarray, scores: np.ndarray) -> float:
    """By Mann and Whitney's ranks. `roc_auc_score` would take a quarter of each round."""
    positives = one_hot.sum(axis=0)
    wins = (rankdata(scores, axis=0) * one_hot).sum(axis=0) - positives * (positives + 1) / 2
    return float(np.mean(wins / (positives * (len(scores) - positives))))


def confusion(labels: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """True x predicted."""
    return np.bincount(labels * classes + predicted, minlength=classes**2).reshape(classes, -1)


def score_confusion(counts: np.ndarray) -> dict[str, float | None]:
    """As `score`, from true x predicted counts, which give no AUC."""
    present = counts.sum(axis=1) > 0
    hits, true, said = (x[present] for x in (counts.diagonal(), counts.sum(1), counts.sum(0)))
    return {
        "accuracy": float(hits.sum() / true.sum()),
        "balanced_accuracy": float(np.mean(hits / true)),
        "macro_precision": float(np.mean(hits / np.maximum(said, 1))),
        "macro_f1": float(np.mean(2 * hits / (true + said))),
        "auc": None,
    }
