import torch

from fedkanecoc.algorithms.fedavg import FedAvg
from fedkanecoc.algorithms.parts import Parts
from fedkanecoc.federation.in_process import InProcessFederation
from fedkanecoc.queries.training import LocalPlan
from fedkanecoc.training.loop import Recipe
from strategies.scaffold import ControlVariates
from tests.helpers import small_clients, small_model

PLAN = LocalPlan(Recipe("sgd", 0.1), half_precision=True)


def test_the_servers_control_variate_stays_the_mean_of_the_clients_when_updates_get_lost():
    clients, algorithm = small_clients(), FedAvg(5, PLAN, Parts(ControlVariates), bit_share=0.5)
    with InProcessFederation(clients) as federation:
        state = algorithm.init(small_model(hidden=()), federation)
        for number, lost in enumerate([0, 1, 1, 2, None], 1):
            requests = algorithm.requests(state)
            arrived = [pair for pair in federation.each(requests, number) if pair[0] != lost]
            state, _ = algorithm.aggregate(state, requests, arrived)
    assert all(len(client.store.in_memory) <= 2 for client in clients)
    [(name, mean)] = state.memories.mean(state.model.weights()).items()
    total = sum(len(client.train) * client.store.read("memory-5")[name] for client in clients)
    assert mean.abs().max() > 0.01
    torch.testing.assert_close(mean, total / 50)


def test_a_client_that_has_not_trained_counts_with_a_control_variate_of_zero():
    clients = small_clients([10] * 4)
    with InProcessFederation(clients) as federation:
        algorithm = FedAvg(1, PLAN, Parts(ControlVariates), participation=0.25)
        state, _ = algorithm.run(small_model(hidden=()), federation)
    [own] = filter(None, (client.store.read("memory-1") for client in clients))
    mean = state.memories.mean(own)
    torch.testing.assert_close(mean, {name: tensor / 4 for name, tensor in own.items()})
