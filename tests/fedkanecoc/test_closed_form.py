from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.interpolate import BSpline
from scipy.linalg import hadamard
from scipy.optimize import minimize
from scipy.stats import multivariate_normal
from sklearn.linear_model import Ridge

from fedkanecoc.errors import RunError
from fedkanecoc.federation.pooled import PooledRows
from fedkanecoc.federation.shard import Shard
from fedkanecoc.fitting import ridge
from fedkanecoc.fitting.start import fit_start
from fedkanecoc.hardware import standard_torch
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.models.design import Design
from fedkanecoc.queries.hinge import SumHingeLoss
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


def solved(model, weights=(1, 1, 1, 1)):
    return ridge.solve(ridge.Solver(sums_of(model, weights), Design(model).is_bend))


def spline_penalty(inputs, penalties, stiffness=0):
    """On the six coefficients of each input: one penalty on their straight part, and on the rest
    another, which grows with the squared second differences."""
    lines = np.linalg.qr(np.vander(np.arange(6), 2))[0]
    straight, bends = lines @ lines.T, np.diff(np.eye(6), 2, axis=0)
    of_bends = np.eye(6) - straight + stiffness * bends.T @ bends
    return np.kron(np.eye(inputs), penalties[0] * straight + penalties[1] * of_bends)


def penalised_ridge(columns, targets, penalty, weights=None):
    """By scikit-learn, in the coordinates where that penalty is the plain one."""
    change = np.linalg.inv(np.linalg.cholesky(penalty)).T
    oracle = Ridge(1, fit_intercept=False).fit(columns @ change, targets, weights)
    return lambda other: oracle.predict(other @ change)


@pytest.mark.parametrize(
    "spec", [{}, {"centred": True}, {"feature_count": 60}, {"scale": True}, {"bits": 0}], ids=str
)
def test_the_closed_form_is_scikit_learns_class_balanced_ridge(spec):
    model = fitted(single_layer(**spec), IMAGES, LABELS)
    weights = 1 / (np.bincount(LABELS) + 30)
    weights = (weights / weights[LABELS].mean())[LABELS]
    seen, unseen = (splines(inputs_of(model, x), model.spec.centred) for x in (IMAGES, UNSEEN))
    penalty = spline_penalty(model.spec.inputs, model.spec.penalties, 3 * ("feature_count" in spec))

    one_hot = np.eye(4)[LABELS]
    fits = penalised_ridge(seen, one_hot, penalty, weights)
    unexplained = np.average(((one_hot - fits(seen)) ** 2).sum(axis=1), weights=weights) / (3 / 4)
    expected = 2 / unexplained * fits(unseen) @ np.array(model.spec.codebook or np.eye(4))
    np.testing.assert_allclose(model.logits(UNSEEN), expected, atol=2e-3)


def test_of_many_features_only_the_first_have_bends():
    model = fitted(single_layer(feature_count=1600, centred=True), IMAGES, LABELS)
    [weight] = model.weights().values()
    bends = weight[0, 0, :, :6].diff(2).abs().amax(1)
    assert (Design(model).width, int((bends > 1e-6).sum())) == (3200, 400)


def test_the_linear_control_is_a_linear_model():
    model = fitted(single_layer(kan="linear"), IMAGES, LABELS)
    a, b = UNSEEN // 2 * 2, UNSEEN[::-1] // 2 * 2
    halfway = (model.logits(a) + model.logits(b)) / 2
    assert halfway.std() > 1
    np.testing.assert_allclose(model.logits(a // 2 + b // 2), halfway, atol=1e-3)


@pytest.mark.parametrize("symmetric", [False, True])
def test_straight_lines_are_scikit_learns_ridge_with_one_intercept(symmetric):
    model = fitted(single_layer(kan="linear", symmetric=symmetric), IMAGES, LABELS, balance=False)

    def columns(images):
        turned = [np.rot90(x, k, (1, 2)) for x in (images, images[:, ::-1]) for k in range(4)]
        pixels = (np.mean(turned, axis=0) if symmetric else images).reshape(len(images), -1)
        return np.c_[pixels / 127.5 - 1, np.ones(len(images))]

    oracle = Ridge(model.spec.penalties[0], fit_intercept=False)
    oracle.fit(columns(IMAGES), np.array(model.spec.codebook)[LABELS])
    logits, expected = model.logits(UNSEEN), oracle.predict(columns(UNSEEN))
    np.testing.assert_allclose(logits / logits.std(), expected / expected.std(), atol=1e-3)


@pytest.mark.parametrize(("centred", "copies"), [(True, 1), (False, 1), (False, 50)])
def test_a_wide_fit_to_nearly_equal_columns_is_right_at_the_least_penalty(centred, copies):
    """Its sums are taken in float32. Copies of the rows make them long, and change no fit."""
    shades = rng().integers(30, size=(700, 1, 1, 3))
    images = (shades + rng(1).integers(6, size=(700, 9, 9, 3))).astype(np.uint8)
    labels = np.digitize(shades.sum((1, 2, 3)), [35, 45, 55])
    model = single_layer(shape=(9, 9, 3), centred=centred)
    design, penalty = Design(model), 2**-18 * 400
    assert design.width > 1024

    rows = Shard(images, labels, np.tile(np.arange(400), copies))
    sums = SumNormalEquations(torch.ones(4).double()).sum_rows(rows, model)
    solver = ridge.Solver(sums.converted(torch.Tensor.double), design.is_bend)
    fit = solver.fit(ridge.Penalties(penalty * copies, penalty * copies))
    seen, unseen = np.split(design.columns(torch.tensor(images).flatten(1)).numpy(), [400])
    oracle = Ridge(penalty, fit_intercept=False).fit(seen, np.eye(4)[labels[:400]])
    error = unseen @ fit.coefficients.T - oracle.predict(unseen)
    assert error.std() < 0.01


def test_a_wide_fit_is_the_same_on_any_number_of_workers():
    model = single_layer(grid=24, centred=True)
    with standard_torch():
        sums, is_bend = sums_of(model), Design(model).is_bend
        one, *others = (ridge.Solver(sums, is_bend, n).best_fit() for n in (1, 2, 5))
    assert len(is_bend) > 1024
    assert all(np.array_equal(fit.coefficients, one.coefficients) for fit in others)


def with_hinge_steps(steps, rows=None):
    model, rows = single_layer(bits=0), rows or PooledRows(IMAGES, LABELS)
    fit_start(model, rows, closed_form=True, balance_classes=True, hinge_steps=steps)
    return model


def test_hinge_steps_lead_to_the_least_squared_hinge_loss():
    model, columns = with_hinge_steps(30), splines(IMAGES.reshape(400, -1))
    penalty, one_hot = spline_penalty(48, model.spec.penalties) / 4, np.eye(4)[LABELS]
    weights, signs = np.array(model.spec.class_weights)[LABELS, None], 2 * one_hot - 1

    def loss(flat):
        coefficients = flat.reshape(-1, 4)
        short = (signs * (one_hot - columns @ coefficients)).clip(0)
        value = np.sum(weights * short**2) + np.sum(coefficients * (penalty @ coefficients))
        return value, 2 * (penalty @ coefficients - columns.T @ (weights * signs * short)).ravel()

    best = minimize(loss, np.zeros(288 * 4), jac=True, method="L-BFGS-B", tol=1e-14).x
    expected = 2 * splines(UNSEEN.reshape(300, -1)) @ best.reshape(-1, 4)
    np.testing.assert_allclose(model.logits(UNSEEN), expected, atol=5e-3)
    few, none = (np.std(with_hinge_steps(n).logits(UNSEEN) - expected) for n in (6, 1))
    assert few < none / 4


def test_hinge_steps_end_when_rows_go_missing():
    class Dwindling(PooledRows):
        asked = 0

        def total(self, query, model):
            self.asked += isinstance(query, SumHingeLoss)
            kept = 300 if self.asked > 3 else 400
            return PooledRows(IMAGES[:kept], LABELS[:kept]).total(query, model)

    interrupted, short = with_hinge_steps(9, Dwindling(IMAGES, LABELS)), with_hinge_steps(3)
    assert np.array_equal(interrupted.logits(UNSEEN), short.logits(UNSEEN))


def test_the_evidence_is_the_marginal_likelihood_and_the_chosen_penalties_are_near_its_top():
    columns, targets = splines(IMAGES.reshape(400, -1)), np.eye(4)[LABELS].T
    model = single_layer()
    solver = ridge.Solver(sums_of(model), Design(model).is_bend)

    def likelihood(penalties):
        shape = np.eye(400) + columns @ np.linalg.solve(spline_penalty(48, penalties), columns.T)
        noise = np.trace(targets @ np.linalg.solve(shape, targets.T)) / targets.size
        return multivariate_normal(cov=noise * shape).logpdf(targets).sum()

    fit = solver.best_fit()
    for factors in [(16, 16), (1 / 16, 1 / 16), (1, 1 / 16)]:
        other = fit.penalties.times(*factors)
        loss = likelihood(fit.penalties) - likelihood(other)
        assert loss > 0
        assert loss / 2 == pytest.approx(
            solver.fit(other).neg_log_evidence - fit.neg_log_evidence, rel=1e-3
        )


def test_bends_are_penalised_more_where_the_labels_follow_a_line():
    def stiffness(values):
        model = fitted(
            single_layer(centred=True), IMAGES, np.digitize(values, np.percentile(values, [50]))
        )
        return model.spec.penalties[1] / model.spec.penalties[0]

    offsets = IMAGES[:, 0, :, 0] - 127.5
    assert stiffness(offsets.sum(axis=1)) > 1 >= stiffness(np.abs(offsets).sum(axis=1))


@pytest.mark.parametrize("label_turns", [False, True])
def test_the_data_decides_whether_images_are_turnable(label_turns):
    """A bar lies along or across. The label is that, or else its length."""
    images, labels = rng().integers(60, size=(200, 12, 12, 1), dtype=np.uint8), np.arange(200) % 2
    for image, label, across, place in zip(
        images, labels, rng(1).integers(2, size=200), rng(2).integers(3, 9, 200), strict=True
    ):
        length, across = (4 + 3 * label, across) if label_turns else (6, label)
        (image.swapaxes(0, 1) if across else image)[place, 3 : 3 + length] = 150
    model = single_layer(shape=(12, 12, 1), feature_count=20)
    fit_start(
        model, PooledRows(images, labels), closed_form=True, balance_classes=True, try_symmetry=True
    )
    assert model.spec.symmetric == label_turns


def test_the_curvature_is_the_largest_eigenvalue_of_the_gram_matrix():
    columns = splines(IMAGES.reshape(400, -1))
    expected = np.linalg.eigvalsh(columns.T @ columns)[-1]
    assert solved(single_layer()).top_eigenvalue == pytest.approx(expected, rel=1e-3)


def test_the_pixels_of_a_ring_share_their_edge():
    """In a 4 x 4 image, a ring holds the pixels that flips and turns can swap."""
    model = single_layer(symmetric=True)
    fit = solved(model)
    penalty, confidence = spline_penalty(48, fit.penalties), 2 / (1 - fit.explained)
    fitted(model, IMAGES, LABELS, balance=False)

    def averaged(images):
        versions = (np.rot90(x, k, (1, 2)) for x in (images, images[:, ::-1]) for k in range(4))
        return np.mean([splines(x.reshape(len(x), -1)) for x in versions], axis=0)

    targets = confidence * np.array(model.spec.codebook)[LABELS]
    oracle = penalised_ridge(averaged(IMAGES), targets, penalty)
    np.testing.assert_allclose(model.logits(UNSEEN), oracle(averaged(UNSEEN)), atol=2e-3)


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
        ridge.solve(ridge.Solver(sums, Design(single_layer()).is_bend))
