from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.interpolate import BSpline
from scipy.linalg import hadamard
from scipy.stats import multivariate_normal
from sklearn.linear_model import Ridge

from fedkanecoc.errors import RunError
from fedkanecoc.federation.pooled import PooledRows
from fedkanecoc.fitting import ridge
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.queries.normal_equations import SumNormalEquations
from tests.helpers import fitted, inputs_of, rng, small_model, small_rows

IMAGES, _ = small_rows(400)
# Unequal classes that the pixels partly give away.
LABELS = np.digitize(IMAGES[:, 1:3, 1:3].mean((1, 2, 3)) + rng().normal(0, 5, 400), [110, 120, 130])
UNSEEN = rng(9).integers(256, size=(300, 4, 4, 3), dtype=np.uint8)


def splines(inputs, centred=False):
    """Grid 4 and order 2, by SciPy."""

    def bases(levels):
        return BSpline(np.arange(-2, 7) * 0.5 - 1, np.eye(6), 2)(levels / 127.5 - 1)

    return (bases(inputs) - centred * bases(np.arange(256)).mean(0)).reshape(len(inputs), -1)


def single_layer(**spec):
    return small_model(**{"hidden": (), "grid": 4, "order": 2} | spec)


def sums_of(model, weights=(1, 1, 1, 1)):
    query = SumNormalEquations(torch.tensor(weights, dtype=torch.float64))
    return PooledRows(IMAGES, LABELS).total(query, model)


@pytest.mark.parametrize(
    "spec", [{}, {"centred": True}, {"feature_count": 60}, {"scale": True}, {"bits": 0}], ids=str
)
def test_the_closed_form_is_scikit_learns_class_balanced_ridge(spec):
    model = fitted(single_layer(**spec), IMAGES, LABELS)
    weights = 1 / (np.bincount(LABELS) + 30)
    weights /= weights[LABELS].mean()
    targets = np.array(model.spec.codebook or np.eye(4))[LABELS]
    seen, unseen = (splines(inputs_of(model, x), model.spec.centred) for x in (IMAGES, UNSEEN))
    oracle = Ridge(ridge.solve(sums_of(model, weights)).penalty, fit_intercept=False)
    one_hot = np.eye(4)[LABELS]
    errors = one_hot - oracle.fit(seen, one_hot, weights[LABELS]).predict(seen)
    unexplained = np.average((errors**2).sum(axis=1), weights=weights[LABELS]) / (3 / 4)
    expected = oracle.fit(seen, 2 / unexplained * targets, weights[LABELS]).predict(unseen)
    np.testing.assert_allclose(model.logits(UNSEEN), expected, atol=2e-3)


def test_the_linear_control_is_a_linear_model():
    model = fitted(single_layer(kan="linear"), IMAGES, LABELS)
    a, b = UNSEEN // 2 * 2, UNSEEN[::-1] // 2 * 2
    halfway = (model.logits(a) + model.logits(b)) / 2
    assert halfway.std() > 1
    np.testing.assert_allclose(model.logits(a // 2 + b // 2), halfway, atol=1e-3)


def test_the_penalty_is_the_likeliest_one():
    columns, targets = splines(IMAGES.reshape(400, -1)), np.eye(4)[LABELS].T

    def likelihood(penalty):
        shape = np.eye(400) + columns @ columns.T / penalty
        noise = np.trace(targets @ np.linalg.solve(shape, targets.T)) / targets.size
        return multivariate_normal(cov=noise * shape).logpdf(targets).sum()

    fit = ridge.solve(sums_of(single_layer()))
    assert likelihood(fit.penalty) > max(likelihood(fit.penalty * 4), likelihood(fit.penalty / 4))
    errors = targets.T - Ridge(fit.penalty, fit_intercept=False).fit(columns, targets.T).predict(
        columns
    )
    assert fit.error == pytest.approx(np.sum(errors**2) / 400, rel=1e-4)


def test_the_curvature_is_the_largest_eigenvalue_of_the_gram_matrix():
    columns = splines(IMAGES.reshape(400, -1))
    expected = np.linalg.eigvalsh(columns.T @ columns)[-1]
    assert ridge.solve(sums_of(single_layer())).top_eigenvalue == pytest.approx(expected, rel=1e-3)


def test_the_pixels_of_a_ring_share_their_edge():
    """In a 4 x 4 image, a ring holds the pixels that flips and turns can swap."""
    model = single_layer(symmetric=True)
    fit = ridge.solve(sums_of(model))
    penalty, confidence = fit.penalty, 2 / (1 - fit.explained)
    fitted(model, IMAGES, LABELS, balance=False)

    def averaged(images):
        versions = (np.rot90(x, k, (1, 2)) for x in (images, images[:, ::-1]) for k in range(4))
        return np.mean([splines(x.reshape(len(x), -1)) for x in versions], axis=0)

    targets = confidence * np.array(model.spec.codebook)[LABELS]
    oracle = Ridge(penalty, fit_intercept=False).fit(averaged(IMAGES), targets)
    np.testing.assert_allclose(model.logits(UNSEEN), oracle.predict(averaged(UNSEEN)), atol=2e-3)


def test_an_equidistant_code_predicts_exactly_as_one_vs_all():
    def predictions(codebook):
        spec = replace(single_layer().spec, codebook=tuple(map(tuple, codebook.tolist())))
        return fitted(Classifier(spec, rng()), IMAGES, LABELS).predict_proba(UNSEEN).argmax(1)

    one_vs_all = predictions(2 * np.eye(4, dtype=int) - 1)
    assert len(set(one_vs_all)) > 2
    assert np.array_equal(predictions(hadamard(4)[:, 1:]), one_vs_all)


def test_sums_that_no_rows_could_give_are_refused():
    sums = sums_of(single_layer())
    sums.gram["0"].mul_(-1e3)
    with pytest.raises(RunError, match="no closed form"):
        ridge.solve(sums)
