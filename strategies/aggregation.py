"""Combining the clients' weights, bit by bit."""

from typing import Protocol

import torch

from fedkanecoc.models.classifier import Weights
from strategies.updates import Update


class Aggregator(Protocol):
    """Gets a round's accepted updates one by one, in client order."""

    def add(self, update: Update) -> None: ...
    def result(self) -> Weights: ...


class RunningMean:
    """For each bit b, `sum_c a_cb W_cb / sum_c a_cb`, taken one client c at a time.

    A bit to which no client gives any weight keeps its value in `current`.
    """

    def __init__(self, current: Weights) -> None:
        self.mean = {name: tensor.clone() for name, tensor in current.items()}
        self.total = torch.zeros((), dtype=torch.float64)

    def add(self, update: Update) -> None:
        self.total = self.total + update.bit_weights
        share = (update.bit_weights / self.total).nan_to_num(0)
        for name, mean in self.mean.items():
            per_bit = share.to(mean.dtype).view(-1, *[1] * (mean.ndim - 1))
            mean.lerp_(update.weights[name], per_bit)

    def result(self) -> Weights:
        return self.mean
