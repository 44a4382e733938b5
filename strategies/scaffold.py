"""SCAFFOLD (Karimireddy et al. 2020): clients step along `gradient - c_i + c`.

A client's control variate `c_i` is its mean gradient of its last round, and `c` is their mean.
Under SGD that is the paper's option II, and unlike that formula it also holds under Adam.
"""

from dataclasses import dataclass

from fedkanecoc.algorithms.parts import Parts
from fedkanecoc.models.model import Weights
from fedkanecoc.settings import Settings
from fedkanecoc.training.objectives import LinearCorrection


@dataclass
class ControlVariates(LinearCorrection):
    remembers = sums_gradients = is_harmless = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.shift = {name: self.mean[name] - own for name, own in self.own.items()}

    def memory(self) -> Weights:
        return {name: total.div_(self.steps[name]) for name, total in self.gradient_sums.items()}


def scaffold(settings: Settings) -> Parts:
    return Parts(objective=ControlVariates)
