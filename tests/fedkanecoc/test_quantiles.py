import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedkanecoc.fitting.quantiles import EXACT
from tests.helpers import fitted, inputs_of, rng, small_model


def fit(values):
    model = small_model(shape=(1,), columns=("a",), hidden=())
    return fitted(model, values[:, None], np.arange(len(values)) % 4, closed_form=False)


@pytest.mark.parametrize(
    "values",
    [
        rng().normal(size=5000),
        np.exp(4 * rng().normal(size=5000)),
        rng().normal(2020, 0.2, 5000),
        -1e-40 * rng().exponential(size=5000),
    ],
)
def test_the_knots_are_numpys_quantiles(values):
    knots = fit(values).features.knots[0].numpy()
    np.testing.assert_allclose(np.mean(values <= knots[:, None], axis=1), EXACT.shares, atol=0.005)


@given(
    st.lists(
        st.sampled_from([0, 1, 999, -1e12, 1e-9]) | st.floats(-1e30, 1e30), min_size=1, max_size=40
    )
)
def test_any_column_keeps_its_order(cells):
    values = np.sort(np.array(cells, float))
    model = fit(values)
    assert all(torch.isfinite(tensor).all() for tensor in model.frozen().values())
    assert (np.diff(inputs_of(model, values[:, None]).ravel().astype(int)) >= 0).all()


def test_a_rare_yes_differs_from_no_and_a_constant_from_all_else():
    rare = fit((np.arange(2000) == 7) * 1.0)
    assert np.ptp(inputs_of(rare, np.array([[0.0], [1.0]]))) > 100
    for constant in (0.0, 37.0):
        levels = inputs_of(fit(np.full(9, constant)), constant + np.array([[-1.0], [0], [1]]))
        np.testing.assert_allclose(levels.ravel(), [0, 128, 255], atol=2)


def test_the_grid_leads_back_to_the_columns_units():
    values = np.exp(rng().normal(size=1000))
    stage, probes = fit(values).features, np.array([0.01, 0.5, 2, 90])
    places = (
        stage.to_levels(stage.measure(torch.tensor(probes[:, None]))).numpy().ravel() - 128
    ) / 127.5
    np.testing.assert_allclose(stage.off_grid(places, 0), probes)
