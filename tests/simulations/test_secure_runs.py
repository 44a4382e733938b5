"""Whole runs under masks, bounded sums and shared noise."""

import numpy as np
import pytest
import torch

from fedkanecoc import strips
from fedkanecoc.errors import RunError
from fedkanecoc.federation.in_process import InProcessFederation
from fedkanecoc.models.files import load_model
from fedkanecoc.privacy.accounting import budget_for
from fedkanecoc.queries.normal_equations import NormalEquations, SumNormalEquations
from fedkanecoc.queries.private import NoisySums
from fedkanecoc.queries.private_gradient import row_gradients
from simulations.api import resume
from tests.clients.test_app import through_messages
from tests.helpers import (
    SHORT,
    StopAfter,
    replies_sent,
    simulate,
    small_model,
    small_module,
    small_rows,
)

MASKED = {"secure-aggregation": "true"}


def weights_of(folder):
    model = load_model(folder.path / "model.safetensors", with_batch_norm)
    return torch.cat([t.flatten() for t in (model.weights() | model.statistics()).values()])


def with_batch_norm(shape, outputs):
    layers = torch.nn.Flatten(), torch.nn.Linear(np.prod(shape), outputs)
    return torch.nn.Sequential(*layers, torch.nn.BatchNorm1d(outputs))


@pytest.mark.parametrize(
    "values",
    [
        {"weighting": "balance", "refine-after": 1},
        {"strategy": "oneshot", "personalize": "true"},
        {"strategy": "fednova", "start": "random"},
        {"strategy": "scaffold", "clients": 8, "participation": 0.5, "rounds": 4},
        {"clients": 30, "dropout": 0.2, "stragglers": 0.1, "start": "random"},
        {"model": f"{__file__}:with_batch_norm", "partition": "iid"},
    ],
    ids=lambda values: " ".join(values),
)
def test_masks_change_the_model_only_by_rounding(tmp_path, values):
    plain, masked = simulate(tmp_path / "a", values), simulate(tmp_path / "b", values | MASKED)
    torch.testing.assert_close(weights_of(masked), weights_of(plain), atol=2e-3, rtol=1e-3)
    for column in ("train_loss", "clients", "accuracy"):
        assert masked.history()[column] == pytest.approx(plain.history()[column], rel=1e-3)
    assert masked.result()["secure_aggregation"] > plain.result()["secure_aggregation"]


def test_a_masked_model_is_the_same_through_messages_and_after_resuming(tmp_path):
    values = SHORT | MASKED | {"strategy": "scaffold", "rounds": 3}
    with pytest.raises(KeyboardInterrupt):
        simulate(tmp_path / "a", values, StopAfter(1))
    results = resume(tmp_path / "a", quiet=True).result, through_messages(tmp_path / "b", values)
    whole = simulate(tmp_path / "c", values).result()
    assert {result["model_sha256"] for result in results} == {whole["model_sha256"]}


@pytest.mark.parametrize(
    "values",
    [
        {"aggregator": "median"},
        {"bit-share": 0.5},
        {"clients": 2},
        {"dropout": 0.5},
        {"keep-sums": True},
    ],
    ids=str,
)
def test_what_masks_cannot_hide_is_refused(tmp_path, values):
    with pytest.raises(RunError, match="secure-aggregation"):
        simulate(tmp_path, values | MASKED)


def test_a_liar_ruins_the_closed_form_unless_sums_are_bounded(tmp_path):
    values = {"strategy": "oneshot", "clients": 8, "partition": "iid"}
    attack = values | {"attackers": 1, "attack": "false-sums", "attack-scale": 1000}
    clean, ruined, bounded = (
        simulate(tmp_path / str(n), v).result()["test"]["accuracy"]
        for n, v in enumerate([values, attack, attack | {"aggregator": "median"}])
    )
    assert ruined < 0.3
    assert bounded > clean - 0.03


@pytest.mark.parametrize(
    ("field", "factor", "aggregator"),
    [
        ("by_class", 1e6, "mean"),
        ("gram", 1e6, "mean"),
        ("gram", -1, "mean"),
        ("signs", -1, "median"),
    ],
)
def test_sums_that_no_rows_could_have_are_left_out(
    tmp_path, monkeypatch, field, factor, aggregator
):
    run = SumNormalEquations.run

    def wild(query, client, model):
        sums: NormalEquations = run(query, client, model)
        if client.number == 0:
            gram = sums.gram["0"]
            (sums.by_class if field == "by_class" else gram).mul_(factor)
            if field == "signs":
                [strip] = sums.strips(torch.float32).values()
                strip.diagonal().abs_()
                gram.copy_(strips.pack(strip))
        return sums

    monkeypatch.setattr(SumNormalEquations, "run", wild)
    monkeypatch.setattr(SumNormalEquations, "joins_rows", False)  # so that each client replies
    values = {"strategy": "oneshot", "partition": "iid", "aggregator": aggregator}
    result = simulate(tmp_path, values).result()
    assert [failure["client"] for failure in result["failures"]] == [0]
    assert result["test"]["accuracy"] > 0.9


@pytest.mark.parametrize(("noise", "sharers"), [("shared", 8 - 1), ("local", 1)])
def test_the_fewest_honest_clients_still_add_a_whole_noise(tmp_path, monkeypatch, noise, sharers):
    sent, values = replies_sent(monkeypatch), {"dp-epsilon": 2, "clients": 10, "dp-noise": noise}
    assert simulate(tmp_path, values | MASKED).result()["privacy"]["noise_sharers"] == sharers
    variances = [float(reply.variance) for reply in sent if isinstance(reply, NoisySums)][::10]
    cost = np.sum(np.array([2, 2, 4]) / (sharers * np.array(variances)))  # squared sensitivities
    assert cost == pytest.approx(budget_for(2, 1e-5))


def test_a_private_run_logs_no_count_of_rows(tmp_path):
    notes, table = [], tmp_path / "t.csv"
    table.write_text("a,label\n" + "".join(f"{np.sin(n)},{n % 2}\n" for n in range(1110)))
    reporter = StopAfter(-1)
    reporter.note = notes.append
    simulate(tmp_path / "run", {"dataset": str(table), "dp-epsilon": 1}, reporter)
    assert notes == ["Read rows; 2 classes (0, 1); 1 columns (a)."]


def branching(shape, outputs):
    class Branching(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x.flatten(1) * (2 if x.sum() > 0 else 1))

    return Branching(np.prod(shape), outputs)


@pytest.mark.parametrize("factory", [None, with_batch_norm, branching])
def test_each_rows_gradient_is_autograds_of_that_row_alone(factory):
    model = small_module(factory) if factory else small_model()
    images, labels = map(torch.tensor, small_rows(3))
    found = row_gradients(model, images.flatten(1), labels)
    for row in range(3):
        loss = model.head.losses(model(images[[row]]), labels[[row]]).sum()
        expected = torch.autograd.grad(loss, [model.get_parameter(name) for name in found])
        torch.testing.assert_close([g[row] for g in found.values()], list(expected))


def test_private_rounds_learn_and_go_on_after_a_crash_within_their_budget(tmp_path, monkeypatch):
    values = {"model": "mlp", "dp-epsilon": 8, "rounds": 20, "batch-size": 400, "clients": 3}
    follow_up, totals = InProcessFederation.follow_up, []

    def crashing(federation, requests):
        totals.append(len(totals))
        if len(totals) == 8:
            raise KeyboardInterrupt
        return follow_up(federation, requests)

    monkeypatch.setattr(InProcessFederation, "follow_up", crashing)
    with pytest.raises(KeyboardInterrupt):
        simulate(tmp_path, values | MASKED)
    result = resume(tmp_path, quiet=True).result
    assert len(totals) == 1 + 20 + 1
    assert 7.8 < result["privacy"]["epsilon"] <= 8
    assert result["test"]["accuracy"] > 0.45
