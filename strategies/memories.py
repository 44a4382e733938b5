"""The server's side of an objective that remembers."""

import torch
from torch import Tensor

from fedkanecoc.models.classifier import Weights
from fedkanecoc.state import State, nest, part
from strategies.updates import Update


class MeanMemory:
    """The clients' memories, averaged by their rows, kept up from the changes that they send."""

    def __init__(self, clients: int) -> None:
        self.total: dict[str, Tensor] = {}
        self.rows = torch.zeros(clients, dtype=torch.int64)
        # The round of each client's last change: now, and in the last two checkpoints.
        self.accepted = torch.zeros(3, clients, dtype=torch.int64)

    def add(self, client: int, server_round: int, update: Update) -> None:
        self.rows[client], self.accepted[0, client] = update.examples, server_round
        for name, change in update.memory_change.items():
            self.total[name] = self.total.get(name, 0) + update.examples * change

    def mean(self, like: Weights) -> Weights:
        rows = int(self.rows.sum())
        return {
            name: self.total[name] / rows if rows else torch.zeros_like(tensor)
            for name, tensor in like.items()
        }

    def forget(self) -> None:
        self.total, self.rows[:], self.accepted[0] = {}, 0, 0

    def checkpoint(self) -> State:
        """From now on the clients keep the memories that belong to it."""
        self.accepted = self.accepted[[0, 0, 1]]
        return nest(total=self.total) | {"rows": self.rows, "accepted": self.accepted}

    def restore(self, state: State) -> None:
        self.total, self.rows, self.accepted = (
            part(state, "total"),
            state["rows"],
            state["accepted"],
        )
