from collections import Counter

import pytest

from fedkanecoc.errors import RunError
from fedkanecoc.federation.outages import DROPPED, LATE
from tests.helpers import failing, simulate

IID = {"clients": 10, "partition": "iid", "rounds": 15, "start": "random"}


def accuracy(path, values):
    return simulate(path, IID | values).result()["validation"]["balanced_accuracy"]


def test_the_stated_shares_drop_out_and_time_out_and_the_sums_lose_nobody(tmp_path):
    values = {"clients": 10, "rounds": 4, "dropout": 0.3, "stragglers": 0.2}
    folder = simulate(tmp_path, values)
    failures = folder.result()["failures"]
    assert Counter((f["round"], f["reason"]) for f in failures) == {
        (number, reason): count
        for number in (1, 2, 3, 4)
        for reason, count in [(DROPPED.reason, 3), (LATE.reason, 2)]
    }
    assert len({f["client"] for f in failures}) > 5
    assert folder.history()["clients"] == [5] * 4


@pytest.mark.parametrize("aggregator", ["median", "trimmed-mean", "multi-krum"])
def test_a_robust_aggregator_withstands_two_attackers_in_ten(tmp_path, aggregator):
    assert accuracy(tmp_path, {"attackers": 2, "aggregator": aggregator}) > 0.85


@pytest.mark.parametrize(
    "attack", [{"attackers": 2}, {"attackers": 10, "attack": "flip-labels"}], ids=str
)
def test_the_mean_does_not(tmp_path, attack):
    assert accuracy(tmp_path, attack) < 0.3


def test_only_the_chosen_bits_are_corrupted(tmp_path):
    folder = simulate(tmp_path, IID | {"attackers": 2, "attack-bits": "0,7"})
    assert [bit for bit, x in enumerate(folder.analysis()["bit_accuracy"]) if x < 0.7] == [0, 7]


def test_control_variates_are_no_way_round_a_robust_aggregator(tmp_path):
    with pytest.raises(RunError, match="aggregator: scaffold averages"):
        simulate(tmp_path, {"strategy": "scaffold", "aggregator": "median"})


@pytest.mark.parametrize("aggregator", ["trimmed-mean", "multi-krum"])
def test_one_of_four_updates_is_left_out(tmp_path, aggregator):
    assert accuracy(tmp_path, {"clients": 4, "attackers": 1, "aggregator": aggregator}) > 0.85


@pytest.mark.parametrize("values", [{"clients": 2}, {"participation": 0.2}, {"bit-share": 0.1}])
def test_a_robust_rule_refuses_too_few_updates(tmp_path, values):
    with pytest.raises(RunError, match="needs 3 updates of each bit"):
        accuracy(tmp_path, values | {"aggregator": "median"})


def test_the_sums_wait_for_all_of_many_clients_that_drop_out(tmp_path):
    values = {"clients": 100, "dropout": 0.5, "strategy": "oneshot", "feature-count": 10}
    assert simulate(tmp_path, values).history()["clients"] == [100]


def test_stragglers_do_not_lower_the_quorum_of_the_sums(tmp_path, monkeypatch):
    failing(monkeypatch, client=2)
    with pytest.raises(RunError, match="Round 0 has too few replies"):
        simulate(tmp_path, {"stragglers": 0.5, "quorum": 1})
