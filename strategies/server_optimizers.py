"""From a round's aggregate to the next model.

A rule takes the change that the round made to one tensor, its state for that tensor, and the
round's number. It gives the step to take. Each entry of the state starts as zeros like the change.
"""

from collections import defaultdict
from collections.abc import Callable, MutableMapping
from functools import partial

import torch
from torch import Tensor

from fedkanecoc.models.classifier import Weights

State = MutableMapping[str, Tensor]
Rule = Callable[[Tensor, State, int], Tensor]

_BETA2, _TAU = 0.99, 1e-3  # as in Reddi et al. 2021, and in Flower


def momentum(beta: float) -> Rule:
    """FedAvgM (Hsu et al. 2019): `v = beta v + change`."""

    def rule(change: Tensor, state: State, server_round: int) -> Tensor:
        state["velocity"] = change.add(state["velocity"], alpha=beta)
        return state["velocity"]

    return rule


def adam(rate: float, beta: float) -> Rule:
    """FedAdam (Reddi et al. 2021), with Flower's bias correction, which runs a round ahead."""

    def rule(change: Tensor, state: State, server_round: int) -> Tensor:
        state["square"].lerp_(change.square(), 1 - _BETA2)
        correction = (1 - _BETA2 ** (server_round + 1)) ** 0.5 / (1 - beta ** (server_round + 1))
        return _adaptive(change, state, beta) * (rate * correction)

    return rule


def yogi(rate: float, beta: float) -> Rule:
    """FedYogi (Reddi et al. 2021): the second moment moves by a step of its own size."""

    def rule(change: Tensor, state: State, server_round: int) -> Tensor:
        square = change.square()
        state["square"] -= (1 - _BETA2) * square * (state["square"] - square).sign()
        return _adaptive(change, state, beta) * rate

    return rule


def _adaptive(change: Tensor, state: State, beta: float) -> Tensor:
    return state["mean"].lerp_(change, 1 - beta) / (state["square"].sqrt() + _TAU)


class ServerOptimizer:
    """Applies a rule to each tensor. Without one, the aggregate is the next model."""

    def __init__(self, rule: Rule | None) -> None:
        self.rule = rule
        self.states: dict[str, dict[str, Tensor]] = {}

    def step(
        self, current: Weights, aggregate: Weights, idle: Tensor, server_round: int
    ) -> dict[str, Tensor]:
        """`idle` marks the bits that no client gave weight. They and their state stand still."""
        stepped = {}
        for name, tensor in current.items():
            if not self.rule:
                stepped[name] = aggregate[name].clone()
            else:
                state = defaultdict(partial(torch.zeros_like, tensor), self.states.get(name, {}))
                before = {key: entry[idle] for key, entry in state.items()}
                stepped[name] = tensor + self.rule(aggregate[name] - tensor, state, server_round)
                for key, entry in state.items():
                    entry[idle] = before.get(key, 0)
                self.states[name] = dict(state)
            stepped[name][idle] = tensor[idle]
        return stepped
