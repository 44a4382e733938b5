"""A Flower app as its quickstart has it: the built-in FedAvg, and validation on the server.

Unlike there, each process loads its data and builds its network only once.
"""

import time
from functools import cache

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from torch import nn

from benchmarks.baselines.plain_cnn import PlainCnn
from simulations.process import reuse_freed_memory

server = ServerApp()
client = ClientApp()


@server.main()
def main(grid: Grid, context: Context) -> None:
    workload, network = _load(str(context.run_config["workload"]))

    def evaluate(server_round: int, arrays: ArrayRecord) -> None:
        # Flower also asks before the first round, which our run does not.
        if server_round and server_round % workload.evaluate_every == 0:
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
def _load(path: str) -> tuple[PlainCnn, nn.Module]:
    reuse_freed_memory()  # as our engines do
    workload = torch.load(path, weights_only=False)
    return workload, workload.make_network()
