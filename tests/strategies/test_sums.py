import pytest
import torch
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.clientapp import ClientApp

from fedkanecoc.errors import RunError
from simulations.engines.local_grid import LocalGrid
from strategies.exchange import Link
from strategies.quorum import Quorum
from strategies.records import to_arrays
from strategies.sums import SumCollector, _check
from tests.helpers import small_model


@pytest.mark.parametrize(
    ("wrong", "reason"),
    [
        ({"classes": torch.ones(5)}, "shape"),
        ({"other": torch.ones(4)}, "shape"),
        ({"classes": torch.tensor([1, 1, 1, torch.inf])}, "not finite"),
        ({"classes": torch.tensor([1, 1, 1, -1.0])}, "negative or absurd"),
        ({"classes": torch.tensor([1, 1, 1, 1e12])}, "negative or absurd"),
    ],
)
def test_bad_sums_are_named_and_left_out(wrong, reason):
    client, failures = ClientApp(), []

    @client.query("sums")
    def _(message, context):
        sums = wrong if context.node_config["partition-id"] == 1 else {"classes": torch.ones(4)}
        return Message(RecordDict({"arrays": to_arrays(sums)}), reply_to=message)

    with LocalGrid(client, 3, 2) as grid:
        quorum = Quorum(0.6, failures.append)
        collector = SumCollector(Link(grid, 2, 30), grid.get_node_ids(), ConfigRecord(), quorum)
        assert collector.ask("census", small_model(), {})["classes"].tolist() == [2] * 4
    [failure] = failures
    assert (failure.round, failure.client) == (0, 1)
    assert reason in failure.reason


@pytest.mark.parametrize("powers", [[-1e9, 0, 1], [1e12, 0, 1], [5, 0, -1]])
def test_moments_that_no_rows_have_are_refused(powers):
    with pytest.raises(RunError, match="negative or absurd"):
        _check({"powers": torch.tensor(powers).double().view(3, 1)}, {"powers": torch.zeros(3, 1)})
