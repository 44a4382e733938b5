"""What every strategy must do, through real clients."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import torch

from fedkanecoc.errors import RunError
from fedkanecoc.models.files import load_model
from fedkanecoc.settings.fields import STRATEGIES as ALL_STRATEGIES
from tests.helpers import failing, simulate, write_manual_strategy

SKEWED = {"partition": "classes", "clients": 5, "start": "random", "batch-size": 32}

STRATEGIES = [name for name in ALL_STRATEGIES if name != "dp-sgd"]  # which never repeats


@pytest.fixture(params=[*STRATEGIES, "mine:fedadagrad"])
def strategy(request, tmp_path, monkeypatch):
    write_manual_strategy(tmp_path)
    monkeypatch.chdir(tmp_path)
    return SKEWED | {"strategy": request.param}


def test_it_learns_ten_classes_from_clients_that_each_hold_two(tmp_path, strategy):
    result = simulate(tmp_path / "run", strategy | {"rounds": 20, "feature-count": 120}).result()
    # FedLC's loss ignores the classes that a client lacks, which here are most.
    assert result["test"]["balanced_accuracy"] > (0.7 if strategy["strategy"] == "fedlc" else 0.8)


def test_with_every_option_on_it_survives_a_failed_client_and_ignores_the_workers(
    tmp_path, monkeypatch, strategy
):
    failing(monkeypatch, client=2)
    options = {"bit-share": 0.5, "upload": "float16", "refine-after": 2, "rounds": 4}
    one, two = (
        simulate(tmp_path / str(n), strategy | options | {"workers": n}).result() for n in (1, 2)
    )
    assert one["model_sha256"] == two["model_sha256"]
    assert {failure["client"] for failure in one["failures"]} == {2}


def test_no_two_strategies_differ_only_by_rounding(tmp_path):
    values = SKEWED | {"partition": "dirichlet", "proximal-mu": 0.1}
    runs = [simulate(tmp_path / name, values | {"strategy": name}) for name in STRATEGIES]
    weights = [next(load_model(run.path / "model.safetensors").parameters()) for run in runs]
    assert min((one - other).abs().max() for one, other in combinations(weights, 2)) > 1e-4


def test_oneshot_does_not_depend_on_who_holds_the_rows(tmp_path):
    splits = [
        {"partition": "classes", "clients": 10, "classes-per-client": 1},
        {"partition": "iid", "clients": 3},
        {"mode": "centralized"},
    ]
    first, *others = (
        simulate(tmp_path / str(n), {"strategy": "oneshot"} | split).path / "model.safetensors"
        for n, split in enumerate(splits)
    )
    for other in others:
        expected = load_model(first).state_dict()
        torch.testing.assert_close(load_model(other).state_dict(), expected, rtol=1e-4, atol=0.02)
        ours, theirs = (pd.read_csv(file.parent / "predictions.csv") for file in (other, first))
        assert ours["predicted"].equals(theirs["predicted"])


def test_gradient_rounds_go_on_from_the_closed_form(tmp_path):
    oneshot, rounds = (
        load_model(simulate(tmp_path / name, values).path / "model.safetensors").state_dict()
        for name, values in {"a": {"strategy": "oneshot"}, "b": {"learning-rate": 1e-9}}.items()
    )
    torch.testing.assert_close(rounds, oneshot)


@pytest.mark.parametrize(
    ("values", "up", "down"),
    [
        ({}, 1, 1),
        ({"upload": "float16"}, 0.5, 1),
        ({"bit-share": 0.25}, 0.25, 0.25),
        ({"strategy": "scaffold"}, 2, 2),
    ],
)
def test_the_bytes_of_a_round(tmp_path, values, up, down):
    folder = simulate(tmp_path, {"features": "pixels", "hidden": 20, "rounds": 3} | values)
    whole, history = 4 * 4 * folder.result()["parameters"], folder.history()
    assert history["bytes_up"][1] == pytest.approx(up * whole, rel=0.03)
    assert history["bytes_down"][1] == pytest.approx(down * whole, rel=0.03)


def test_the_bytes_of_the_closed_form_are_counted(tmp_path):
    """The upper half of a Gram matrix of 200 x 5 columns, from each of four clients."""
    oneshot, default = (
        simulate(tmp_path / s, {"strategy": s, "feature-count": 200}).result()["bytes_up"]
        for s in ("oneshot", "fedavgm")
    )
    traits = 4 * 8 * 129**2
    assert 1 < (oneshot - traits) / (4 * 4 * 1000**2 / 2) < 1.35
    assert default - oneshot == pytest.approx(2 * 4 * 4 * 20 * 200 * 7, rel=0.02)


def test_sixteen_bit_uploads_stay_close(tmp_path):
    exact, rounded = (
        next(load_model(folder.path / "model.safetensors").parameters())
        for folder in (simulate(tmp_path / u, {"upload": u}) for u in ("float32", "float16"))
    )
    assert 0 < (exact - rounded).abs().max() < 1e-3


def test_bits_that_nobody_trained_are_erased_in_the_stored_model(tmp_path):
    values = {"start": "random", "rounds": 1, "bit-share": 0.1}
    model = load_model(simulate(tmp_path, values).path / "model.safetensors")
    assert model.spec.erased == tuple(range(8, 20))
    images = np.random.default_rng(0).integers(256, size=(9, 8, 8, 1), dtype=np.uint8)
    before = model.predict_proba(images)
    next(model.parameters()).data[8:] *= -50
    assert np.array_equal(model.predict_proba(images), before)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (None, "No module named 'mine'"),
        ("1 +", "SyntaxError"),
        ("other = 1", "has no attribute 'make'"),
        ("def make(settings): pass", "give Parts: it gave NoneType"),
        ("def make(): pass", "give Parts: TypeError"),
    ],
)
def test_a_broken_strategy_is_refused_before_a_folder_is_made(tmp_path, monkeypatch, code, message):
    monkeypatch.chdir(tmp_path)
    if code:
        (tmp_path / "mine.py").write_text(code)
    with pytest.raises(RunError, match=message):
        simulate(tmp_path / "run", {"strategy": "mine:make"})
    assert not (tmp_path / "run").exists()
