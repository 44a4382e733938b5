"""SCAFFOLD (Karimireddy et al. 2020): clients step along `gradient - c_i + c`.

A client's control variate `c_i` is its mean gradient of its last round, and `c` is their mean.
Under SGD that is the paper's option II, and unlike that formula it also holds under Adam.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from fedkanecoc.algorithms.parts import Parts
from fedkanecoc.models.model import Weights
from fedkanecoc.settings import Settings
from fedkanecoc.training.objectives import Objective


@dataclass
class ControlVariates(Objective):
    remembers = True

    def __post_init__(self) -> None:
        self.gradient_sums = {name: torch.zeros_like(own) for name, own in self.own.items()}
        self.steps = dict.fromkeys(self.own, 0)

    def correct(self, name: str, weight: Tensor, gradient: Tensor) -> None:
        self.gradient_sums[name] += gradient
        self.steps[name] += 1
        gradient.sub_(self.own[name]).add_(self.mean[name])

    def memory(self) -> Weights:
        return {name: total / self.steps[name] for name, total in self.gradient_sums.items()}


def scaffold(settings: Settings) -> Parts:
    return Parts(objective=ControlVariates)
