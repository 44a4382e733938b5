"""From a round's aggregate to the next model."""

from torch import Tensor

from fedkanecoc.models.classifier import Weights


class Momentum:
    """FedAvgM: `v = momentum v + (aggregate - current)`, then `current + v`."""

    def __init__(self, momentum: float) -> None:
        self.momentum = momentum
        self.velocity: dict[str, Tensor] = {}

    def step(self, current: Weights, aggregate: Weights) -> Weights:
        if not self.momentum:
            return aggregate
        for name, tensor in current.items():
            change = aggregate[name] - tensor
            if name in self.velocity:
                change.add_(self.velocity[name], alpha=self.momentum)
            self.velocity[name] = change
        return {name: tensor + self.velocity[name] for name, tensor in current.items()}
