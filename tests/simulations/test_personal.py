"""Personal models, and runs that start from a stored model."""

import io

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import Ridge

from clients.app import app as client_app
from fedkanecoc.errors import RunError
from fedkanecoc.models.design import Design
from fedkanecoc.training.personal_closed_form import _residuals, pulled_towards
from simulations.api import Run, resume
from simulations.engines.local_grid import LocalGrid
from tests.helpers import (
    StopAfter,
    call,
    evaluated,
    fitted,
    rng,
    run_server_app,
    simulate,
    small_model,
    small_rows,
)
from tests.tables import write_table

METHODS = {
    "closed-form": {},
    "fine-tune": {"model": "mlp", "learning-rate": 0.1},
    "fedper": {"model": "mlp"},
    "ditto": {"model": "mlp"},
}


def write_opposed_sites(path):
    """The first column means the opposite at the second site, so no shared model suits both."""
    values, site = rng().normal(size=(600, 2)), np.arange(600) % 2
    labels = (values[:, 0] > 0) ^ site
    return write_table(path, values, labels, site=np.array(["a", "b"])[site]) | {
        "site-column": "site"
    }


@pytest.mark.parametrize("method", METHODS)
def test_each_site_gets_the_model_that_suits_it(tmp_path, method):
    values = write_opposed_sites(tmp_path / "t.csv") | METHODS[method]
    run = simulate(tmp_path / "run", values | {"personalize": method, "rounds": 8})
    result = run.result()
    assert result["test_site_mean"]["accuracy"] < 0.7
    assert result["test_site_worst_personal"]["accuracy"] > 0.88

    assert evaluated(run.path, "--site", "B")["auc"] == result["test_by_site_personal"]["b"]["auc"]
    (tmp_path / "new.csv").write_text("x0,x1\n1,0\n")
    said = [call("predict", run.path, tmp_path / "new.csv", "--site", site) for site in "ab"]
    assert [pd.read_csv(io.StringIO(text))["predicted"][0] for text in said] == [1, 0]


@pytest.mark.parametrize("rows", [30, 300], ids=["by rows", "by columns"])
def test_the_closed_form_is_scikit_learns_ridge_on_the_residuals(rows):
    images, labels = small_rows(rows)
    model = fitted(small_model(hidden=(), grid=2, order=1, centred=True), images, labels)
    inputs, weights = model.prepare(torch.tensor(images)), torch.tensor(1.0 + labels)
    [own] = pulled_towards(model, inputs, labels, weights, [7.0])

    columns, residuals = Design(model).columns(inputs), _residuals(model, inputs, labels, weights)
    ridge = Ridge(7.0, fit_intercept=False).fit(columns, residuals, sample_weight=weights)
    change = own.logits_of(inputs) - model.logits_of(inputs)
    np.testing.assert_allclose(change, ridge.predict(columns), atol=1e-4)


@pytest.mark.parametrize(
    ("method", "own"),
    [("fedper", ["module.6"]), ("fedbn", [f"module.{n}.2" for n in range(1, 5)])],
)
def test_only_a_clients_own_layers_differ(tmp_path, method, own):
    run = Run(simulate(tmp_path, {"model": "cnn", "personalize": method}).path)
    shared, personal = run.model.state_dict(), run.model_of("1").state_dict()
    differing = {
        name.rpartition(".")[0] for name in shared if not shared[name].equal(personal[name])
    }
    assert sorted(differing) == own


def test_ditto_leaves_the_shared_model_alone_and_is_pulled_towards_it(tmp_path):
    values = {"model": "mlp", "rounds": 3}
    plain, distances = simulate(tmp_path / "plain", values).result(), []
    for strength in (0.01, 3):
        ditto = values | {"personalize": "ditto", "personal-strength": strength}
        run = Run(simulate(tmp_path / str(strength), ditto).path)
        assert run.result["model_sha256"] == plain["model_sha256"]
        shared, own = run.model.weights(), run.model_of("0").weights()
        distances.append(sum((own[name] - shared[name]).square().sum() for name in shared))
    assert distances[1] < distances[0] / 2


@pytest.mark.parametrize("method", ["closed-form", "fedper", "ditto"])
def test_resuming_and_flower_give_the_same_personal_models(tmp_path, method):
    values = {"personalize": method, "rounds": 4, "participation": 0.75} | METHODS[method]
    whole = simulate(tmp_path / "whole", values)
    with pytest.raises(KeyboardInterrupt):
        simulate(tmp_path / "broken", values, StopAfter(2))
    resume(tmp_path / "broken", quiet=True)
    with LocalGrid(client_app, 4, 1) as grid:
        run_server_app(grid, whole.settings().to_dict() | {"out": str(tmp_path / "flower")})
    for file in whole.result()["site_models"].values():
        assert (
            len({(tmp_path / name / file).read_bytes() for name in ("whole", "broken", "flower")})
            == 1
        )


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"personalize": "fedbn"}, "needs a model with normalisation layers"),
        ({"personalize": "closed-form", "model": "mlp"}, "needs a single layer"),
        ({"personalize": "ditto", "strategy": "oneshot"}, "oneshot has none"),
        ({"personalize": True, "dp-epsilon": 8}, "nor a personal one is private"),
    ],
)
def test_what_cannot_be_personal_is_refused(tmp_path, values, message):
    with pytest.raises(RunError, match=message):
        simulate(tmp_path, values)


@pytest.mark.parametrize(
    "values", [{}, {"model": "mlp", "rounds": 5, "partition": "iid"}], ids=repr
)
def test_a_run_goes_on_from_a_stored_model(tmp_path, values):
    first = Run(simulate(tmp_path / "first", values).path)
    stored = {"start-from": str(first.path)}
    still = Run(simulate(tmp_path / "still", stored | {"learning-rate": 1e-12, "seed": 5}).path)
    torch.testing.assert_close(still.model.weights(), first.model.weights())
    assert still.model.spec.codebook == first.model.spec.codebook

    moved = simulate(tmp_path / "moved", stored).result()
    assert moved["model_sha256"] != still.result["model_sha256"]
    assert moved["test"]["accuracy"] > first.result["test"]["accuracy"] - 0.02
    with pytest.raises(RunError, match="the model of start-from has"):
        simulate(tmp_path / "other", stored | {"model": "cnn"})
