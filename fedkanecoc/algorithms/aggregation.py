"""Combining the clients' updates, block by block."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from fedkanecoc.models.model import Weights, per_block
from fedkanecoc.queries.updates import ClientUpdate, UpdateSums


@dataclass(frozen=True)
class Update:
    """One client's update, padded to all blocks of the model.

    Attributes:
        weights: Its trained weights. A block that it did not train has the server's.
        bit_weights: How much it counts for each block; 0 for one that it did not train.
        examples: Its training rows.
        steps: The optimiser steps that it took.
        loss: Its mean loss while it trained.
        statistics: Its BatchNorm statistics.
        memory_change: The change of its objective's memory, if that is shared.
    """

    weights: Weights
    bit_weights: Tensor
    examples: int
    steps: int
    loss: float
    statistics: Weights
    memory_change: Weights

    def of_statistics(self) -> "Update":
        """For an aggregator of the statistics, which are means over rows."""
        rows = torch.full_like(self.bit_weights, self.examples)
        return replace(self, weights=self.statistics, bit_weights=rows)


class Aggregator(Protocol):
    """Gets a round's accepted updates one by one, in client order."""

    def add(self, update: Update) -> None: ...
    def result(self) -> Weights: ...


class RunningMean:
    """For each block b, `sum_c a_cb W_cb / sum_c a_cb`, taken one client c at a time.

    A block to which no client gives any weight keeps its value in `current`.
    """

    def __init__(self, current: Weights) -> None:
        self.mean = {name: tensor.clone() for name, tensor in current.items()}
        self.total = torch.zeros((), dtype=torch.float64)

    def add(self, update: Update) -> None:
        self.total = self.total + update.bit_weights
        share = (update.bit_weights / self.total).nan_to_num(0)
        for name, mean in self.mean.items():
            mean.lerp_(update.weights[name], per_block(share, mean))

    def result(self) -> Weights:
        return self.mean


class NormalizedMean:
    """FedNova's: the mean change per step, times the mean number of steps."""

    def __init__(self, current: Weights) -> None:
        self.current = current
        self.change_per_step = RunningMean({n: torch.zeros_like(w) for n, w in current.items()})
        self.rows_times_steps = torch.zeros(())

    def add(self, update: Update) -> None:
        rows = torch.where(update.bit_weights > 0, update.examples, 0.0)
        per_step = {n: (update.weights[n] - w) / update.steps for n, w in self.current.items()}
        self.change_per_step.add(replace(update, weights=per_step, bit_weights=rows))
        self.rows_times_steps = self.rows_times_steps + rows * update.steps

    def result(self) -> Weights:
        effective_steps = (self.rows_times_steps / self.change_per_step.total).nan_to_num(0)
        return {
            name: self.current[name] + per_block(effective_steps, change) * change
            for name, change in self.change_per_step.result().items()
        }


def mean_of(sums: UpdateSums, current: Weights, is_per_step: bool) -> Weights:
    """What `RunningMean`, or if `is_per_step` `NormalizedMean`, makes of the updates in a total."""
    factors = 1 / sums.bit_weights
    if is_per_step:
        factors = factors * sums.steps / sums.bit_weights
    factors = factors.where(sums.bit_weights > 0, 0)
    return {
        name: (tensor + sums.change[name] * per_block(factors, sums.change[name])).float()
        for name, tensor in current.items()
    }


def padded(reply: ClientUpdate, blocks: Sequence[int], current: Weights) -> Update:
    """From a reply about these blocks alone."""
    block_count = len(next(iter(current.values())))

    def pad(sent: Weights, with_zeros: bool) -> dict[str, Tensor]:
        whole = {name: tensor.to(current[name].dtype) for name, tensor in sent.items()}
        if len(blocks) < block_count:
            for name, tensor in whole.items():
                rest = torch.zeros_like(current[name]) if with_zeros else current[name]
                whole[name] = rest.index_copy(0, torch.tensor(blocks), tensor)
        return whole

    weights = pad(reply.arrays, with_zeros=reply.is_change)
    if reply.is_change:
        weights = {name: current[name] + change for name, change in weights.items()}
    return Update(
        weights,
        torch.from_numpy(np.bincount(blocks, reply.bit_weights, block_count)),
        reply.examples,
        reply.steps,
        reply.local_loss,
        {name: tensor.float() for name, tensor in reply.statistics.items()},
        pad(reply.memory_change, with_zeros=True),
    )
