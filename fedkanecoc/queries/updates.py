"""What a client reports of a round, alone and in a total."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from fedkanecoc.federation.query import Sums, check_not_negative
from fedkanecoc.models.model import Weights
from fedkanecoc.tensors import Tensors


@dataclass(frozen=True)
class ClientUpdate:
    """Its tensors are of the blocks that the client was sent."""

    server_round: int
    fingerprint: str  # of the spec that it was trained under
    examples: int
    steps: int
    shared_loss: float | None  # of the server's model before the client trained it, if asked for
    local_loss: float  # the mean over its last pass, while it trained
    bit_weights: tuple[float, ...]  # how much it counts, for each block
    arrays: Tensors  # the trained weights, or their change if `is_change`
    is_change: bool = False
    statistics: Tensors = field(default_factory=dict)
    memory_change: Tensors = field(default_factory=dict)


@dataclass(frozen=True)
class UpdateSums(Sums):
    """Updates in the form in which they add up: each part times the weight that it is averaged by.
    That is the bit weights for the change, and the rows for all others."""

    bit_weights: Tensor
    rows: Tensor
    new_rows: Tensor  # of the clients that had no update accepted before
    steps: Tensor  # by block, times the bit weights
    losses: Tensor  # the shared model's, and the local one
    change: Tensors
    statistics: Tensors
    memory_change: Tensors

    def check(self) -> None:
        check_not_negative(torch.cat([self.bit_weights, self.rows, self.new_rows, self.steps]))


class UpdateAdder:
    """Makes `UpdateSums`. It leaves the change, which is by far their largest part, to its caller.

    If `is_per_step`, a change counts by its rows and per step, as FedNova averages it.
    """

    def __init__(self, blocks: int, is_per_step: bool) -> None:
        self.is_per_step = is_per_step
        self.bit_weights, self.steps, self.losses = np.zeros(blocks), np.zeros(blocks), np.zeros(2)
        self.rows = self.new_rows = 0
        self.statistics: dict[str, Tensor] = {}
        self.memory_change: dict[str, Tensor] = {}

    def add(self, update: ClientUpdate, is_new: bool) -> np.ndarray:
        """Gives the factor of its change, for each block."""
        rows, weights = update.examples, np.array(update.bit_weights, float)
        if self.is_per_step:
            weights = np.where(weights > 0, float(rows), 0)
        self.rows += rows
        self.new_rows += rows if is_new else 0
        self.bit_weights += weights
        self.steps += weights * update.steps
        self.losses += ((update.shared_loss or 0) * rows, update.local_loss * rows)
        _add(self.statistics, {name: t.double() * rows for name, t in update.statistics.items()})
        _add(self.memory_change, {n: t.float() * rows for n, t in update.memory_change.items()})
        return weights / update.steps if self.is_per_step else weights

    def sums(self, change: Weights) -> UpdateSums:
        """`change` is the sum of all changes, each times its factors."""
        numbers = (self.bit_weights, [self.rows], [self.new_rows], self.steps, self.losses)
        tensors = (torch.tensor(values, dtype=torch.float64) for values in numbers)
        return UpdateSums(*tensors, change, self.statistics, self.memory_change)  # type: ignore


def _add(total: dict[str, Tensor], tensors: Tensors) -> None:
    for name, tensor in tensors.items():
        total[name] = total[name].add_(tensor) if name in total else tensor
