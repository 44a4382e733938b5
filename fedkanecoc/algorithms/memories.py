"""The server's side of an objective that remembers, such as SCAFFOLD's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fedkanecoc.algorithms.aggregation import Update
from fedkanecoc.models.model import Weights
from fedkanecoc.queries.updates import UpdateSums
from fedkanecoc.tensors import Tensors, copied, nest, part


@dataclass(frozen=True)
class Memories:
    """The sum of the clients' memories, kept up from the changes that they send, and for each
    client the round whose memory is in that sum."""

    total: dict[str, Tensor]  # each client's memory times its rows
    rows: Tensor  # of each client that is in the total
    accepted: Tensor  # the round of each client's last accepted update
    at_last_checkpoint: Tensor  # `accepted` as it was then; clients keep those memories too
    at_previous_checkpoint: Tensor

    @classmethod
    def none(cls, clients: int) -> "Memories":
        return cls({}, *torch.zeros(4, clients, dtype=torch.int64))

    def copy(self) -> "Memories":
        """For a round to `add` to."""
        return replace(
            self, total=copied(self.total), rows=self.rows.clone(), accepted=self.accepted.clone()
        )

    def add(self, client: int, server_round: int, update: Update) -> None:
        self.rows[client], self.accepted[client] = update.examples, server_round
        for name, change in update.memory_change.items():
            self.total[name] = self.total.get(name, 0) + update.examples * change

    def add_total(self, clients: Sequence[int], server_round: int, sums: UpdateSums) -> None:
        """As `add` for each client. Only the sum of the rows matters, so new ones share theirs."""
        accepted = self.accepted.tolist()
        new = [client for client in clients if not accepted[client]]
        for place, client in enumerate(new):
            self.rows[client] = (round(float(sums.new_rows)) + place) // len(new)
        self.accepted[list(clients)] = server_round
        for name, change in sums.memory_change.items():
            self.total[name] = self.total.get(name, 0) + change.float()

    def mean(self, like: Weights) -> Weights:
        """Over all clients, by their rows. One that has not trained yet has a memory of zeros, and
        is taken to have the mean number of rows."""
        if not self.total:
            return {name: torch.zeros_like(tensor) for name, tensor in like.items()}
        all_rows = int(self.rows.sum()) * len(self.rows) / int(self.rows.count_nonzero())
        return {name: self.total[name] / all_rows for name in like}

    def rounds(self) -> Tensor:
        """3 x clients: the accepted round, and those at the last two checkpoints."""
        return torch.stack([self.accepted, self.at_last_checkpoint, self.at_previous_checkpoint])

    def forgotten(self) -> "Memories":
        zeros = torch.zeros_like(self.rows)
        return replace(self, total={}, rows=zeros, accepted=zeros)

    def checkpointed(self) -> "Memories":
        return replace(
            self, at_last_checkpoint=self.accepted, at_previous_checkpoint=self.at_last_checkpoint
        )

    def to_tensors(self) -> Tensors:
        return nest(total=self.total) | {"rows": self.rows, "accepted": self.rounds()}

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> "Memories":
        return cls(part(tensors, "total"), tensors["rows"], *tensors["accepted"])
