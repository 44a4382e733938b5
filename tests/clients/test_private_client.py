import json

import numpy as np
import pytest
import torch
from flwr.app import ConfigRecord, Message, RecordDict

from clients.app import app
from fedkanecoc.data.datasets import load_dataset
from fedkanecoc.errors import RunError
from fedkanecoc.factory import make_model
from fedkanecoc.privacy.budget import budget_for
from simulations.configuration import resolve
from simulations.engines.local_grid import LocalGrid
from strategies.records import to_arrays, to_weights
from tests.helpers import rng, simulate
from tests.tables import boosting_score, wild_table, write_table

SETTINGS = resolve({"dataset": "digits", "clients": 1, "dp-epsilon": 2, "device": "cpu"})


def ask(store, question, share=0.5, kind="query.sums", given=None):
    model = make_model(SETTINGS, load_dataset(SETTINGS).schema)
    task = {"settings": json.dumps(SETTINGS.to_dict()), "spec": model.spec.to_json()}
    task |= {"store": str(store), "question": question, "share": share}
    content = {"frozen": to_arrays(model.frozen()), "arrays": to_arrays(given or {})}
    with LocalGrid(app, 1, 1) as grid:
        message = Message(RecordDict(content | {"config": ConfigRecord(task)}), 2, kind)
        [reply] = grid.send_and_receive([message])
    return reply


def test_an_answer_has_the_noise_that_was_paid_for_and_a_repeat_is_paid_again(tmp_path):
    budget, nothing = budget_for(2, 1e-5), {"whitening": torch.zeros(192, 192)}
    for cost, spent in [(0.5, 0.5), (0.25, 0.75)]:
        reply = ask(tmp_path, "directions", given=nothing).content
        noise = to_weights(reply["arrays"])["directions"]
        assert float(noise.std()) == pytest.approx((2 / (cost * budget)) ** 0.5, rel=0.03)
        assert reply["metrics"]["spent"] == pytest.approx(spent * budget)
        assert float((tmp_path / "client-0/privacy.txt").read_text()) == reply["metrics"]["spent"]


@pytest.mark.parametrize(
    ("question", "options", "reason"),
    [
        ("census", {}, "only with noisy sums"),
        ("tally", {}, "only with noisy sums"),
        ("counts", {"kind": "train"}, "only with noisy sums"),
        ("counts", {"kind": "query.schema"}, "only with noisy sums"),
        ("counts", {"share": 1.5}, "the share 1.5"),
    ],
)
def test_a_private_client_answers_nothing_else(tmp_path, question, options, reason):
    assert reason in ask(tmp_path, question, **options).error.reason


def test_nothing_leaves_that_could_not_be_recorded(tmp_path):
    assert "must record the privacy" in ask(tmp_path / "absent", "counts").error.reason
    (tmp_path / "client-0/privacy.txt.partial").mkdir(parents=True)
    assert ask(tmp_path, "counts").has_error()


def test_all_that_leaves_in_a_private_run_is_noisy_and_the_model_learns(tmp_path, monkeypatch):
    sent, call = set(), LocalGrid._call

    def spy(grid, message):
        reply = call(grid, message)
        sent.update((name, key) for name, record in reply.content.items() for key in record)
        return reply

    monkeypatch.setattr(LocalGrid, "_call", spy)
    values = {"dp-epsilon": 8, "clients": 2, "feature-count": 40}
    first, second = (simulate(tmp_path / name, values).result() for name in "ab")
    sums = {"counts", "offsets", "rows", "directions", "class_directions", "variance"}
    assert sent == {("arrays", name) for name in sums} | {
        *(("metrics", "spent"), ("roll", "partition-id"), ("roll", "num-partitions"))
    }
    assert first["model_sha256"] != second["model_sha256"]
    assert 7.999 < first["privacy"]["epsilon"] <= 8
    assert max(result["test"]["accuracy"] for result in (first, second)) > 0.5


def test_a_private_table_in_unknown_units(tmp_path):
    z = rng().normal(size=(20_000, 3))
    rows = np.c_[z * [1e5, 1e-4, 1] + [3e5, 0, 70], z.sum(axis=1) > 0]
    np.savetxt(tmp_path / "t.csv", rows, delimiter=",", header="a,b,c,label", comments="", fmt="%g")
    values = {"dataset": str(tmp_path / "t.csv"), "dp-epsilon": 4, "partition": "iid"}
    assert simulate(tmp_path / "run", values).result()["test"]["accuracy"] > 0.93


@pytest.mark.parametrize("kind", ["log-normal", "code"])
def test_a_private_table_with_wild_values_is_as_good_as_boosting(tmp_path, kind):
    values, labels = wild_table(kind, 30_000)
    settings = write_table(tmp_path / "t.csv", values, labels) | {"dp-epsilon": 4}
    folder = simulate(tmp_path / "run", settings | {"partition": "iid"})
    assert folder.result()["test"]["balanced_accuracy"] > boosting_score(folder) - 0.03


def test_delta_alone_is_refused():
    with pytest.raises(RunError, match="no privacy without"):
        resolve({"dp-delta": 1e-5})


@pytest.mark.parametrize(
    "values",
    [{"strategy": "fedavg"}, {"mode": "local"}, {"preset": "paper-fedavg"}, {"dataset": "nodes"}],
    ids=str,
)
def test_a_setting_that_would_void_the_guarantee_is_refused(values):
    with pytest.raises(RunError, match="dp-epsilon"):
        resolve({"dp-epsilon": 1} | values)
