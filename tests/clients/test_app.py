import json

import numpy as np
import pytest
from flwr.app import ArrayRecord, ConfigRecord

from clients.app import app
from fedkanecoc.data.datasets import load_dataset
from fedkanecoc.factory import make_model
from fedkanecoc.settings import Settings
from simulations.engines.local_grid import LocalGrid
from strategies.fedavg import PerBitFedAvg
from tests.helpers import simulate, write_medmnist


def first_replies(values):
    settings = Settings.parse({"features": "pixels"} | values)
    model = make_model(settings, load_dataset(settings).schema)
    arrays = ArrayRecord(torch_state_dict=model.state_dict())
    config = ConfigRecord({"settings": json.dumps(settings.to_dict())})
    with LocalGrid(app, settings.clients, 1) as grid:
        task = PerBitFedAvg(model.spec, grid.get_node_ids()).configure_train(
            1, arrays, config, grid
        )
        return [reply.content for reply in grid.send_and_receive(task)]


def test_only_weights_and_four_facts_leave_a_client():
    [reply] = first_replies({"dataset": "digits", "clients": 1})
    assert {name: set(record) for name, record in reply.items()} == {
        "arrays": {"bank.layers.0.weight"},
        "config": {"fingerprint", "server-round"},
        "metrics": {"num-examples", "loss", "bit-weights"},
    }


def test_only_sums_of_a_fixed_size_leave_a_client_without_rounds(tmp_path, monkeypatch):
    sent, call = {}, LocalGrid._call

    def spy(grid, message):
        reply = call(grid, message)
        if message.metadata.message_type == "query.sums":
            [arrays] = reply.content.values()
            sent.update({name: array.shape for name, array in arrays.items()})
        return reply

    monkeypatch.setattr(LocalGrid, "_call", spy)
    simulate(tmp_path, {"strategy": "oneshot", "feature-count": 20})
    assert sent == {
        **{"classes": (10,), "maps": (12, 12), "powers": (3, 20)},
        **{"weight": (1,), "by_class": (10, 100), "gram.0": (100, 100), "traits": (21, 21)},
    }


@pytest.mark.parametrize(
    ("weighting", "expected"),
    # Half of a client's rows are ones in two of the bits; the other bits see only zeros.
    [
        ("examples", [12] * 8),
        ("per-step", [4] * 8),
        ("balance", [4 * 0.15 * 0.85] * 6 + [4 * 0.5 * 0.5] * 2),
    ],
)
def test_bit_weights(tmp_path, weighting, expected):
    values = {"partition": "classes", "clients": 4, "codebook": "one-vs-all", "batch-size": 4}
    for reply in first_replies(write_medmnist(tmp_path) | values | {"weighting": weighting}):
        np.testing.assert_allclose(sorted(reply["metrics"]["bit-weights"]), expected)
