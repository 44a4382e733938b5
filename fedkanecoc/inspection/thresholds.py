"""Each class against the rest, as a diagnostic test: its curves, and one threshold."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fedkanecoc.inspection.intervals import intervals
from fedkanecoc.inspection.site_scores import score_rows

MOST_CLASSES = 30
_POINTS = 200  # of a stored curve


def diagnostic_tests(
    class_names: Sequence[str],
    validation: tuple[np.ndarray, np.ndarray],
    test: tuple[np.ndarray, np.ndarray, np.ndarray],
    sensitivity: float,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """By class: its `operating_point` and its `curves`, where the rows allow for them.

    `validation` is labels and probabilities, and `test` those and the groups.
    """
    (val_labels, of_val), (labels, of_test, groups) = validation, test
    points, lines = {}, {}
    for label, name in enumerate(class_names if len(class_names) <= MOST_CLASSES else ()):
        rows, is_positive = _against_the_rest(labels, label)
        val_rows, val_is_positive = _against_the_rest(val_labels, label)
        if len(set(is_positive)) == 2:
            said = of_test[rows, label]
            lines[name] = curves(is_positive, said)
            if len(set(val_is_positive)) == 2:
                threshold = choose_threshold(val_is_positive, of_val[val_rows, label], sensitivity)
                points[name] = operating_point(is_positive, said, threshold, groups[rows])
    return points, lines


def curves(is_positive: np.ndarray, probabilities: np.ndarray) -> dict[str, Any]:
    """The ROC and the precision-recall curve, which share their sensitivities."""
    _, found, false_alarms = _counts_above(is_positive, probabilities)
    sensitivity, false_rate = found / found[-1], false_alarms / false_alarms[-1]
    precision = found / (found + false_alarms)
    along = np.linspace(0, 2, _POINTS)
    kept = np.unique((sensitivity + false_rate).searchsorted(along).clip(max=len(found) - 1))
    return {
        "sensitivity": [0, *sensitivity[kept].round(4).tolist()],
        "false_positive_rate": [0, *false_rate[kept].round(4).tolist()],
        "precision": precision[[kept[0], *kept]].round(4).tolist(),
        "auc": float(np.trapezoid(np.r_[0, sensitivity], np.r_[0, false_rate])),
        "average_precision": float(np.diff(sensitivity, prepend=0) @ precision),
    }


def choose_threshold(is_positive: np.ndarray, probabilities: np.ndarray, wanted: float) -> float:
    """The highest with the `wanted` sensitivity; or if that is 0, the best by Youden's index. It
    lies half-way to the next row's probability."""
    thresholds, found, false_alarms = _counts_above(is_positive, probabilities)
    sensitivity = found / found[-1]
    merit = sensitivity >= wanted if wanted else sensitivity - false_alarms / false_alarms[-1]
    place = merit.argmax()
    return float(np.append(thresholds, 0)[place : place + 2].mean())


def operating_point(
    is_positive: np.ndarray, probabilities: np.ndarray, threshold: float, groups: np.ndarray
) -> dict[str, Any]:
    """Sensitivity and specificity, each with its interval."""
    is_right = (probabilities >= threshold) == is_positive
    point: dict[str, Any] = {"threshold": threshold}
    for name, rows in {"sensitivity": is_positive, "specificity": ~is_positive}.items():
        answers = np.c_[is_right[rows], ~is_right[rows]].astype(float)
        share = score_rows(np.zeros(len(answers), int), answers, groups[rows])
        point[name] = share["scores"]["accuracy"]
        point[f"{name}_interval"] = intervals(share["scores"], share["precisions"])["accuracy"]
    return point


def _against_the_rest(labels: np.ndarray, label: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows for which that class or finding is known, and which of those have it."""
    if labels.ndim == 1:
        return np.arange(len(labels)), labels == label
    rows = np.flatnonzero(labels[:, label] >= 0)
    return rows, labels[rows, label] == 1


def _counts_above(is_positive: np.ndarray, probabilities: np.ndarray) -> tuple[np.ndarray, ...]:
    """The different probabilities, falling, and the positive and negative rows at or above each."""
    negated, which = np.unique(-probabilities, return_inverse=True)
    counts = (np.bincount(which, rows).cumsum() for rows in (is_positive, ~is_positive))
    return -negated, *counts
