"""From a round's aggregate to the next model."""

import torch
from torch import Tensor

from fedkanecoc.models.classifier import Weights


class Momentum:
    """FedAvgM: `v = momentum v + (aggregate - current)`, then `current + v`."""

    def __init__(self, momentum: float) -> None:
        self.momentum = momentum
        self.velocity: dict[str, Tensor] = {}

    def step(self, current: Weights, aggregate: Weights, idle: Tensor) -> Weights:
        """`idle` marks the bits that no client gave any weight. They and their `v` stand still."""
        if not self.momentum:
            return aggregate
        stepped = {}
        for name, tensor in current.items():
            before = self.velocity[name] if name in self.velocity else torch.zeros_like(tensor)
            velocity = (aggregate[name] - tensor).add_(before, alpha=self.momentum)
            stepped[name], self.velocity[name] = tensor + velocity, velocity
            stepped[name][idle], velocity[idle] = tensor[idle], before[idle]
        return stepped
