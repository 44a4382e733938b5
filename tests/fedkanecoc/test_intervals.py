import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics

from benchmarks.coverage import coverage
from fedkanecoc.data.splits import Split, with_fold_as_test
from fedkanecoc.inspection.intervals import intervals
from fedkanecoc.inspection.site_scores import score_rows
from fedkanecoc.inspection.thresholds import choose_threshold, curves, operating_point
from tests.helpers import rng


def intervals_of(labels, probabilities, groups):
    scored = score_rows(labels, probabilities, groups)
    return intervals(scored["scores"], scored["precisions"])


@pytest.mark.parametrize("visits", [1, 4])
def test_the_intervals_cover_the_truth(visits):
    covered = coverage(patients=120, visits=visits, shares=(0.3, 0.3, 0.4), lead=1.8)
    assert all(0.92 <= share <= 0.98 for share in covered.values()), covered


@pytest.mark.parametrize("right", [150, 200])
def test_plain_accuracy_of_independent_rows_has_wilsons_interval(right):
    labels = np.arange(200) % 2
    said = np.eye(2)[np.where(np.arange(200) < right, labels, 1 - labels)]
    expected = binomtest(right, 200).proportion_ci(method="wilson")
    assert intervals_of(labels, said, np.arange(200))["accuracy"] == pytest.approx(
        expected, abs=0.005
    )


def test_repeating_a_patients_row_does_not_narrow_an_interval():
    labels, said = rng().integers(2, size=80), rng(1).dirichlet([1, 1], 80)
    once = intervals_of(labels, said, np.arange(80))
    often = intervals_of(labels.repeat(9), said.repeat(9, axis=0), np.arange(80).repeat(9))
    for name, interval in once.items():
        assert often[name] == pytest.approx(interval, abs=0.015)


def test_curves_and_thresholds_are_scikit_learns():
    truth = rng().random(300) < 0.3
    said = ((truth + rng(1).normal(size=300)) / 9 + 0.5).round(2)
    found = curves(truth, said)
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(truth, said))
    assert found["average_precision"] == pytest.approx(metrics.average_precision_score(truth, said))

    false_rate, sensitivity, _ = metrics.roc_curve(truth, said, drop_intermediate=False)
    for wanted, best in {
        0: (sensitivity - false_rate).argmax(),
        0.9: (sensitivity >= 0.9).argmax(),
    }.items():
        point = operating_point(truth, said, choose_threshold(truth, said, wanted), np.arange(300))
        assert point["sensitivity"] == pytest.approx(sensitivity[best])
        assert point["specificity"] == pytest.approx(1 - false_rate[best])


def test_folds_test_each_row_once_by_patient_and_class():
    patients = rng().integers(100, size=400)
    rows = Split(
        rng(1).normal(size=(400, 2)), patients % 4, None, patients, positions=np.arange(400)
    )
    given = {"train": rows.take(np.arange(300)), "test": rows.take(np.arange(300, 400))}
    folds = [with_fold_as_test(given, 5, fold, seed=0) for fold in range(5)]
    assert sorted(np.concatenate([fold["test"].positions for fold in folds])) == [*range(400)]
    assert not any(set(f["test"].patients) & set(f["train"].patients) for f in folds)
    by_class = [np.bincount(np.unique(fold["test"].patients) % 4) for fold in folds]
    assert np.ptp(by_class, axis=0).max() <= 1
