"""The scores of a model on one split."""

from statistics import fmean

import numpy as np

Scores = dict[str, float | None]

_AVERAGES = ("balanced_accuracy", "macro_precision", "macro_f1")


def score(labels: np.ndarray, probabilities: np.ndarray, only_present: bool = False) -> Scores:
    """AUC is one-vs-rest, as in MedMNIST. The averages over classes are None if a class has no
    rows, unless they are asked for over `only_present` classes. Each of several findings is
    scored by itself, and those scores are averaged."""
    if labels.ndim == 2:
        each = [score(*pair) for pair in as_two_classes(labels, probabilities)]
        return _mean_of(each, only_present)
    counts = confusion(labels, probabilities.argmax(axis=1), probabilities.shape[1])
    scores, present = score_confusion(counts, only_present), np.unique(labels)
    if scores["balanced_accuracy"] is not None and len(present) > 1:
        scores["auc"] = fmean(_auc(labels == label, probabilities[:, label]) for label in present)
    return scores


def as_two_classes(
    findings: np.ndarray, probabilities: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each finding, the labels and probabilities of the rows for which it is known."""
    pairs = []
    for labels, shares in zip(findings.T, probabilities.T, strict=True):
        known = labels >= 0
        pairs.append((labels[known].astype(np.int64), np.c_[1 - shares[known], shares[known]]))
    return pairs


def _mean_of(each: list[Scores], only_present: bool) -> Scores:
    means: Scores = {}
    for name in each[0]:
        values = [value for scores in each if (value := scores[name]) is not None]
        is_enough = len(values) == len(each) or (values and (only_present or name == "accuracy"))
        means[name] = float(np.mean(values)) if is_enough else None
    return means


def _auc(is_positive: np.ndarray, scores: np.ndarray) -> float:
    """The share of pairs that are ranked right. `roc_auc_score` would take a quarter of a round."""
    return float(share_below(scores[~is_positive], scores[is_positive]).mean())


def share_below(sample: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each value, the share of the sample that is smaller. A tie counts half."""
    sample = np.sort(sample)
    return (sample.searchsorted(values) + sample.searchsorted(values, "right")) / (2 * len(sample))


def confusion(labels: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """True x predicted."""
    return np.bincount(labels * classes + predicted, minlength=classes**2).reshape(classes, -1)


def score_confusion(counts: np.ndarray, only_present: bool = False) -> Scores:
    """As `score`, from true x predicted counts, which give no AUC."""
    present = counts.sum(axis=1) > 0
    scores: Scores = dict.fromkeys(("accuracy", *_AVERAGES, "auc"))
    if present.any():
        scores["accuracy"] = float(counts.trace() / counts.sum())
    if present.all() or (only_present and present.any()):
        for name, of_classes in zip(_AVERAGES, by_class(counts), strict=True):
            scores[name] = float(np.nan_to_num(of_classes[present]).mean())
    return scores


def by_class(counts: np.ndarray) -> np.ndarray:
    """Recall, precision and F1, x classes. NaN where there is nothing to divide by."""
    true, predicted = counts.sum(axis=1), counts.sum(axis=0)
    totals = np.stack([true, predicted, (true + predicted) / 2])
    return counts.diagonal() / np.where(totals > 0, totals, np.nan)
