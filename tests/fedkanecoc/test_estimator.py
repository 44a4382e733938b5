import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from fedkanecoc.estimator import ECOCKANClassifier


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_own_checks():
    check_estimator(ECOCKANClassifier(epochs=3))


def test_it_keeps_up_with_logistic_regression_in_any_units():
    X, y = load_breast_cancer(return_X_y=True)
    plain = cross_val_score(make_pipeline(StandardScaler(), LogisticRegression()), X, y).mean()
    for table in (X, X * 1e-9, np.c_[X + 1e4 * X.std(0), np.full(len(X), 0.1)]):
        assert cross_val_score(ECOCKANClassifier(), table, y).mean() > plain - 0.03


def test_it_takes_images():
    digits = load_digits()
    images, model = (digits.images * 15).astype(np.uint8), ECOCKANClassifier(feature_count=100)
    assert model.fit(images[::2], digits.target[::2]).score(images[1::2], digits.target[1::2]) > 0.9
    with pytest.raises(ValueError, match="should be uint8"):
        model.predict(digits.images)
