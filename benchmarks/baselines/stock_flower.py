"""`paper-fedavg` as a user would write it today: Flower's own FedAvg, and a network per bit."""

import time

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from torch import nn

from benchmarks.baselines.papers_way import bloodmnist_batches, make_network, train_epoch

server = ServerApp()
client = ClientApp()


def make_networks(bits: int) -> nn.ModuleList:
    return nn.ModuleList(make_network([28 * 28 * 3, 5, 1], scale=False) for _ in range(bits))


@server.main()
def main(grid: Grid, context: Context) -> None:
    task = torch.load(str(context.run_config["task"]))
    start = ArrayRecord(make_networks(len(task["columns"])).state_dict())
    FedAvg(fraction_evaluate=0, min_available_nodes=len(task["shards"])).start(
        grid,
        start,
        num_rounds=int(context.run_config["rounds"]),
        evaluate_fn=lambda number, _: print(f"stock round {number} at {time.time()}", flush=True),
    )


@client.train()
def train(message: Message, context: Context) -> Message:
    task = torch.load(str(context.run_config["task"]))
    rows = task["shards"][int(context.node_config["partition-id"])]
    networks, batches = make_networks(len(task["columns"])), bloodmnist_batches(task["data"], rows)
    networks.load_state_dict(message.content.array_records["arrays"].to_torch_state_dict())
    for network, column in zip(networks, task["columns"], strict=True):
        train_epoch(network, torch.optim.Adam(network.parameters(), 1e-3), batches, column)
    metrics = MetricRecord({"num-examples": len(rows)})
    report = RecordDict({"arrays": ArrayRecord(networks.state_dict()), "metrics": metrics})
    return Message(report, reply_to=message)
