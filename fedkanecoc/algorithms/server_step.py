"""From a round's aggregate to the next weights."""

from collections import defaultdict
from collections.abc import Callable, MutableMapping
from functools import partial

import torch
from torch import Tensor

from fedkanecoc.models.model import Weights
from fedkanecoc.tensors import Tensors, copied, nest, part

# What a rule keeps for one weight tensor. Each entry starts as zeros like that tensor.
RuleState = MutableMapping[str, Tensor]
# Takes the change that the aggregate makes to one tensor, its state, and the round. Gives the step.
Rule = Callable[[Tensor, RuleState, int], Tensor]


def server_step(
    rule: Rule | None,
    current: Weights,
    aggregate: Weights,
    optimizer_state: Tensors,
    idle: Tensor,
    server_round: int,
) -> tuple[Weights, Tensors]:
    """The next weights and optimiser state. Without a rule, the weights are the aggregate.

    `idle` marks the blocks that no client gave any weight. They and their state stand still.
    """
    weights, states = {}, {}
    for name, tensor in current.items():
        if rule:
            before = part(optimizer_state, name)
            state = defaultdict(partial(torch.zeros_like, tensor), copied(before))
            weights[name] = tensor + rule(aggregate[name] - tensor, state, server_round)
            for key, entry in state.items():
                entry[idle] = before[key][idle] if key in before else 0
            states[name] = state
        else:
            weights[name] = aggregate[name].clone()
        weights[name][idle] = tensor[idle]
    return weights, nest(**states)
