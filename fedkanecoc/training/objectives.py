"""What a client adds to its loss, given as a change to each gradient."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import torch
from torch import Tensor

from fedkanecoc.models.classifier import Weights

if TYPE_CHECKING:
    from fedkanecoc.settings import Settings


@dataclass
class Objective:
    """Made afresh by each client in each round. All weights are those of the bits it trains.

    One that `remembers` keeps tensors like the weights from round to round. It finds its last
    ones in `own`, and in `mean` those of all clients, weighted by their rows; zeros at first.
    """

    remembers: ClassVar[bool] = False

    settings: "Settings"
    start: Weights  # the server's weights
    own: Weights
    mean: Weights

    def correct(self, name: str, weight: Tensor, gradient: Tensor) -> None:
        """Change `gradient` in place, before a step."""
        raise NotImplementedError

    def memory(self) -> Weights:
        """What to remember, after the last step."""
        raise NotImplementedError


class Proximal(Objective):
    """FedProx (Li et al. 2020): adds `mu / 2 |w - start|^2` to each bit's loss."""

    def correct(self, name: str, weight: Tensor, gradient: Tensor) -> None:
        gradient.add_(weight - self.start[name], alpha=self.settings.proximal_mu)


@dataclass
class Scaffold(Objective):
    """SCAFFOLD (Karimireddy et al. 2020): steps along `gradient - own + mean`.

    A client's control variate is its mean gradient of the round. Under SGD that is the paper's
    option II, and unlike that formula it also holds under Adam.
    """

    remembers = True

    def __post_init__(self) -> None:
        self.totals = {name: torch.zeros_like(own) for name, own in self.own.items()}
        self.calls = 0

    def correct(self, name: str, weight: Tensor, gradient: Tensor) -> None:
        self.totals[name] += gradient
        self.calls += 1
        gradient.sub_(self.own[name]).add_(self.mean[name])

    def memory(self) -> Weights:
        steps = self.calls // len(self.totals)
        return {name: total / steps for name, total in self.totals.items()}
