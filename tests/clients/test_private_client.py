import numpy as np
import pytest
import torch

from fedkanecoc.errors import RunError
from fedkanecoc.federation.client import Client
from fedkanecoc.federation.shard import Shard
from fedkanecoc.federation.store import Store
from fedkanecoc.privacy.accounting import budget_for
from fedkanecoc.privacy.budget import Allowance, Budget
from fedkanecoc.queries.private import (
    NoisyClassCounts,
    NoisyGram,
    NoisySums,
    PrivateQuery,
)
from fedkanecoc.queries.requests import QUERIES
from simulations.configuration import resolve
from tests.helpers import replies_sent, rng, simulate, small_model, small_rows
from tests.tables import boosting_score, wild_table, write_table

BUDGET = budget_for(2, 1e-5)
EXACT = [name for name, kind in QUERIES.items() if not issubclass(kind, PrivateQuery)]
EXACT = [name for name in EXACT if name not in ("Introduce", "Unmask")]


def ask(folder, query):
    client = Client(0, Shard(*small_rows()), store=Store(folder), budget=Budget(Allowance(2, 1e-5)))
    return client.answer(query, small_model(hidden=()))


def test_an_answer_has_the_noise_that_was_paid_for_and_a_repeat_is_paid_again(tmp_path):
    for cost, spent in [(0.5, 0.5), (0.25, 0.75)]:
        reply = ask(tmp_path, NoisyGram(torch.zeros(96, 96), budget_share=0.5))
        noise = reply.sums["directions"]
        assert float(noise.std()) == pytest.approx((2 / (cost * BUDGET)) ** 0.5, rel=0.04)
        assert float((tmp_path / "privacy.txt").read_text()) == pytest.approx(spent * BUDGET)


@pytest.mark.parametrize("name", EXACT)
def test_a_private_client_answers_nothing_else(tmp_path, name):
    with pytest.raises(RunError, match="only with noisy sums"):
        ask(tmp_path, object.__new__(QUERIES[name]))


def test_it_spends_no_more_than_all(tmp_path):
    with pytest.raises(RunError, match=r"the share 1\.5"):
        ask(tmp_path, NoisyClassCounts(budget_share=1.5))


def test_nothing_leaves_that_could_not_be_recorded(tmp_path):
    with pytest.raises(RunError, match="must record the privacy"):
        ask(None, NoisyClassCounts())
    (tmp_path / "privacy.txt.partial").mkdir()
    with pytest.raises(RunError, match="cannot write"):
        ask(tmp_path, NoisyClassCounts())


def test_all_that_leaves_in_a_private_run_is_noisy_and_the_model_learns(tmp_path, monkeypatch):
    sent, values = replies_sent(monkeypatch), {"dp-epsilon": 8, "clients": 2, "feature-count": 40}
    first, second = (simulate(tmp_path / name, values).result() for name in "ab")
    assert {type(reply) for reply in sent} == {NoisySums}
    assert all(reply.variance > 1 for reply in sent)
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
    [
        {"strategy": "fedavg"},
        {"mode": "local"},
        {"preset": "paper-fedavg"},
        {"dataset": "nodes"},
        {"model": "cnn", "strategy": "fedavg"},
    ],
    ids=str,
)
def test_a_setting_that_would_void_the_guarantee_is_refused(values):
    with pytest.raises(RunError, match="dp-epsilon"):
        resolve({"dp-epsilon": 1} | values)
