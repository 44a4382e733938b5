"""FedProx (Li et al. 2020): clients add `mu / 2 |w - w_server|^2` to their loss."""

from dataclasses import dataclass
from functools import partial

from torch import Tensor

from fedkanecoc.algorithms.parts import Parts
from fedkanecoc.settings import Settings
from fedkanecoc.training.objectives import Objective


@dataclass
class Proximal(Objective):
    mu: float

    def correct(self, name: str, weight: Tensor, gradient: Tensor) -> None:
        gradient.add_(weight - self.start[name], alpha=self.mu)


def fedprox(settings: Settings) -> Parts:
    return Parts(objective=partial(Proximal, mu=settings.proximal_mu))
