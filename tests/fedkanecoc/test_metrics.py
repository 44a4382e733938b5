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


def test_no_average_over_classes_is_given_where_one_has_no_rows():
    labels, probabilities = np.array([0, 0, 1]), np.eye(3)[[0, 2, 1]]
    assert {name: x for name, x in score(labels, probabilities).items() if x} == {"accuracy": 2 / 3}
    assert score(labels, probabilities, only_present=True)["balanced_accuracy"] == 0.75
    of_one_class = score(labels[:2], probabilities[:2], only_present=True)
    assert (of_one_class["balanced_accuracy"], of_one_class["auc"]) == (0.5, None)
