"""What must be said beside a score for it to be true. All of it fits in JSON."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fedkanecoc.metrics import score


def missing_classes(class_counts: np.ndarray, names: Sequence[str]) -> list[str]:
    return [name for name, count in zip(names, class_counts, strict=True) if not count]


def other_scores(
    labels: np.ndarray, probabilities: np.ndarray, seen: Mapping[str, np.ndarray]
) -> dict[str, Any]:
    """Over only the classes that have rows, and without each kind of row that training has `seen`
    in some way. Only those that differ from the scores themselves."""
    others: dict[str, Any] = {}
    of_present = score(labels, probabilities, only_present=True)
    if of_present["auc"] is not None and score(labels, probabilities)["auc"] is None:
        others["test_of_present_classes"] = of_present
    for kind, rows in seen.items():
        if rows.any():
            others[f"test_without_{kind}"] = score(labels[~rows], probabilities[~rows])
    return others


def is_at_chance(mean_recall: float | None, class_counts: np.ndarray) -> bool:
    """Whether guessing could well do as well, that is, within two standard errors."""
    if mean_recall is None or mean_recall == 1:
        return False
    chance, rows = 1 / len(class_counts), class_counts[class_counts > 0]
    standard_error = np.sqrt(np.sum(chance * (1 - chance) / rows)) / len(rows)
    return bool(mean_recall <= chance + 2 * standard_error)
