import json

import torch
from flwr.app import ConfigRecord

from clients.app import app
from fedkanecoc.data.datasets import load_dataset
from fedkanecoc.factory import make_model
from fedkanecoc.settings import Settings
from fedkanecoc.training.objectives import Scaffold
from simulations.engines.local_grid import LocalGrid
from strategies.fedavg import PerBitFedAvg
from strategies.parts import Parts
from strategies.records import to_arrays, to_weights


def test_the_servers_control_variate_stays_the_mean_of_the_clients_when_updates_get_lost():
    values = {"dataset": "digits", "features": "pixels", "clients": 3, "upload": "float16"}
    settings = Settings.parse(values)
    model = make_model(settings, load_dataset(settings).schema)
    arrays = to_arrays(model.weights())
    config = ConfigRecord({"settings": json.dumps(settings.to_dict())})
    with LocalGrid(app, 3, 1) as grid:
        nodes = grid.get_node_ids()
        server = PerBitFedAvg(model.spec, nodes, Parts(Scaffold), bit_share=0.5, quorum=0.5)
        for number, lost in enumerate([0, 1, 1, 2, None], 1):
            replies = grid.send_and_receive(server.configure_train(number, arrays, config, grid))
            arrived = [r for r in replies if lost is None or r.metadata.src_node_id != nodes[lost]]
            arrays, _ = server.aggregate_train(number, arrived)
        states = [grid._contexts[node].state for node in nodes]
    assert all(len(state) <= 2 for state in states)
    [(name, mean)] = server.memories.mean(model.weights()).items()
    rows = server.memories.rows.tolist()
    total = sum(n * to_weights(s["memory-5"])[name] for n, s in zip(rows, states, strict=True))
    assert mean.abs().max() > 0.01
    torch.testing.assert_close(mean, total / sum(rows))
