"""FedNova (Wang et al. 2020): the server averages the clients' changes per step, so that a client
that takes many steps cannot drag the model towards its own optimum.

    w <- w + (sum_i p_i tau_i) * sum_i p_i (w_i - w) / tau_i

`tau_i` counts a client's steps, and `p_i` is its share of the rows. This is the form for plain SGD.
"""

from dataclasses import replace

import torch

from fedkanecoc.algorithms.aggregation import RunningMean, Update, per_block
from fedkanecoc.algorithms.parts import Parts
from fedkanecoc.models.model import Weights
from fedkanecoc.settings import Settings


class NormalizedMean:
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


def fednova(settings: Settings) -> Parts:
    return Parts(aggregator=NormalizedMean)
