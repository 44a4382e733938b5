"""The scores of a model on one split."""

import numpy as np
from scipy.stats import rankdata
from sklearn.metrics import precision_recall_fscore_support


def score(labels: np.ndarray, probabilities: np.ndarray) -> dict[str, float | None]:
    """Macro averages are over the classes in `labels`. AUC is one-vs-rest, as in MedMNIST,
    and None if there is only one class."""
    predicted = probabilities.argmax(axis=1)
    present = np.unique(labels)
    precision, recall, f1, _ = precision_recall_fscore_support(
        labels, predicted, labels=present, average="macro", zero_division=0
    )
    one_hot = labels[:, None] == present
    return {
        "accuracy": float(np.mean(predicted == labels)),
        "balanced_accuracy": recall,
        "macro_precision": precision,
        "macro_f1": f1,
        "auc": _mean_auc(one_hot, probabilities[:, present]) if len(present) > 1 else None,
    }


def _mean_auc(one_hot: np.ndarray, scores: np.ndarray) -> float:
    """By Mann and Whitney's ranks. `roc_auc_score` would take a quarter of each round."""
    positives = one_hot.sum(axis=0)
    wins = (rankdata(scores, axis=0) * one_hot).sum(axis=0) - positives * (positives + 1) / 2
    return float(np.mean(wins / (positives * (len(scores) - positives))))


def confusion(labels: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """True x predicted."""
    return np.bincount(labels * classes + predicted, minlength=classes**2).reshape(classes, -1)
