"""The server's side of an objective that remembers."""

import torch
from torch import Tensor

from fedkanecoc.models.classifier import Weights
from strategies.updates import Update


class MeanMemory:
    """The clients' memories, averaged by their rows, kept up from the changes that they send."""

    def __init__(self) -> None:
        self.total: dict[str, Tensor] = {}
        self.rows: dict[int, int] = {}  # by client
        self.accepted: dict[int, int] = {}  # the round of each client's last change

    def add(self, client: int, server_round: int, update: Update) -> None:
        self.rows[client], self.accepted[client] = update.examples, server_round
        for name, change in update.memory_change.items():
            self.total[name] = self.total.get(name, 0) + update.examples * change

    def mean(self, like: Weights) -> Weights:
        rows = sum(self.rows.values())
        return {
            name: self.total[name] / rows if rows else torch.zeros_like(tensor)
            for name, tensor in like.items()
        }
