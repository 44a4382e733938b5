import pytest
import torch

from fedkanecoc.errors import RunError
from fedkanecoc.hardware import pick_device
from fedkanecoc.settings import Settings
from simulations.resources import Node, share_out


@pytest.mark.parametrize(
    ("nodes", "values", "expected"),
    [
        ([(4, 0), (3, 0)], {"client-cpus": 2}, (3, 0)),
        ([(16, 2)], {"client-gpus": 0.25}, (8, 0.25)),
        ([(16, 2)], {"client-gpus": 0.4}, (4, 0.5)),
        ([(6, 2), (64, 0)], {}, (6, 0.3333)),
        ([(6, 2), (64, 0)], {"device": "cpu"}, (70, 0)),
    ],
)
def test_workers_fit_node_by_node(nodes, values, expected):
    assert share_out([Node(*node) for node in nodes], Settings.parse(values)) == expected


@pytest.mark.parametrize("values", [{"client-cpus": 5}, {"client-gpus": 1}, {"device": "cuda"}])
def test_a_share_that_no_node_has_is_refused(values):
    with pytest.raises(RunError, match=next(iter(values))):
        share_out([Node(4, 0), Node(4, 0), Node(0, 1)], Settings.parse(values))


@pytest.mark.parametrize(("visible", "indices"), [(1, [0, 0, 0, 0]), (3, [0, 1, 2, 0])])
def test_clients_spread_over_the_gpus_that_their_process_sees(monkeypatch, visible, indices):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: visible)
    assert [pick_device("auto", client).index for client in range(4)] == indices
