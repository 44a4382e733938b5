from collections import Counter

import pytest

from fedkanecoc.errors import RunError
from simulations.outages import DROPPED, LATE
from tests.helpers import simulate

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
        for reason, count in [(DROPPED, 3), (LATE, 2)]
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
