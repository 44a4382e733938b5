import numpy as np
import pytest

from fedkanecoc.metrics import score


def test_a_hand_worked_case():
    of_class_one = np.array([0.1, 0.2, 0.7, 0.6])
    scores = score(np.array([0, 0, 0, 1]), np.stack([1 - of_class_one, of_class_one], axis=1))
    assert scores == pytest.approx(
        {
            "accuracy": 3 / 4,
            "balanced_accuracy": (2 / 3 + 1) / 2,
            "macro_precision": (1 + 1 / 2) / 2,
            "macro_f1": (4 / 5 + 2 / 3) / 2,
            "auc": 2 / 3,
        }
    )


def test_a_split_with_one_class_has_no_auc():
    scores = score(np.array([1, 1]), np.array([[0.2, 0.8], [0.9, 0.1]]))
    assert (scores["balanced_accuracy"], scores["auc"]) == (0.5, None)
