"""A Flower app as its quickstart has it: the built-in FedAvg, and validation on the server.

Unlike there, each process loads its data and builds its network only once.
"""

import time
from functools import cache
from typing import Any, Protocol

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from torch import nn

from simulations.process import reuse_freed_memory

server = ServerApp()
client = ClientApp()


class Workload(Protocol):
    shards: list[Any]

    def make_network(self) -> nn.Module: ...

    def train(self, network: Any, client: int) -> int:
        """One pass over the client's rows. Gives their number."""

    def validate(self, network: Any) -> float | None: ...


@server.main()
def main(grid: Grid, context: Context) -> None:
    workload, network = _load(str(context.run_config["workload"]))

    def evaluate(server_round: int, arrays: ArrayRecord) -> None:
        if server_round:  # Flower also asks before the first round, which our run does not
            network.load_state_dict(arrays.to_torch_state_dict())
            accuracy = workload.validate(network)
            print(f"stock round at {time.time()}, accuracy {accuracy}", flush=True)

    clients = len(workload.shards)
    FedAvg(fraction_evaluate=0, min_train_nodes=clients, min_available_nodes=clients).start(
        grid,
        ArrayRecord(network.state_dict()),
        num_rounds=int(context.run_config["rounds"]),
        evaluate_fn=evaluate,
    )


@client.train()
def train(message: Message, context: Context) -> Message:
    workload, network = _load(str(context.run_config["workload"]))
    network.load_state_dict(message.content.array_records["arrays"].to_torch_state_dict())
    rows = workload.train(network, int(context.node_config["partition-id"]))
    metrics = MetricRecord({"num-examples": rows})
    report = RecordDict({"arrays": ArrayRecord(network.state_dict()), "metrics": metrics})
    return Message(report, reply_to=message)


@cache
def _load(path: str) -> tuple[Workload, nn.Module]:
    reuse_freed_memory()  # as our engines do
    workload = torch.load(path, weights_only=False)
    return workload, workload.make_network()
