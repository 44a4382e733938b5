from dataclasses import replace

import pytest
import torch

from fedkanecoc.errors import RunError
from fedkanecoc.federation.fallible import Conditions
from fedkanecoc.federation.in_process import InProcessFederation
from fedkanecoc.federation.quorum import Quorum
from fedkanecoc.queries.moments import CountClasses, FeatureMoments
from tests.helpers import small_clients, small_model


@pytest.mark.parametrize(
    ("counts", "reason"),
    [
        (torch.ones(5), "shape"),
        (torch.ones(4).long(), "shape"),
        (torch.tensor([1, 1, 1, torch.inf]), "not finite"),
        (torch.tensor([1, 1, 1, -1.0]), "negative"),
        (torch.tensor([1, 1, 1, 1e12]), "more than 10,000,000 rows"),
    ],
)
def test_bad_sums_are_named_and_left_out(counts, reason):
    clients, failures = small_clients([30, 15, 5]), []
    honest = clients[1].answer
    clients[1].answer = lambda *request: replace(honest(*request), counts=counts)
    quorum = Quorum(0.6, lambda *failure: failures.append(failure))
    with InProcessFederation(clients, Conditions(2, quorum=quorum)) as federation:
        assert federation.total(CountClasses(), small_model()).counts.sum() == 35
    [(server_round, client, failure)] = failures
    assert (server_round, client) == (0, 1)
    assert reason in failure.reason


@pytest.mark.parametrize("moments", [[-1e9, 0, 1], [1e12, 0, 1], [5, 0, -1]])
def test_moments_that_no_rows_have_are_refused(moments):
    with pytest.raises(RunError, match="its sums claim"):
        FeatureMoments(*torch.tensor(moments).view(3, 1)).check()
