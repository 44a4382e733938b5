"""Simulated clients that misbehave, to study robust aggregation with."""

from dataclasses import dataclass, replace
from typing import Any

import torch

from fedkanecoc.federation.client import Client
from fedkanecoc.federation.query import Query, SumQuery
from fedkanecoc.models.model import Model, per_block
from fedkanecoc.queries.normal_equations import NormalEquations
from fedkanecoc.queries.training import TrainLocally


@dataclass(eq=False, kw_only=True)
class Attacker(Client):
    """Trains honestly, and then multiplies its change by `factor`: of these `bits`, or of all."""

    factor: float
    bits: tuple[int, ...]

    def answer(self, query: Query[Any], model: Model, is_masked: bool = False) -> Any:
        reply = super().answer(query, model, is_masked)
        if not isinstance(query, TrainLocally):
            return reply
        attacked = self.bits or query.bits
        factors = torch.tensor([self.factor if bit in attacked else 1.0 for bit in query.bits])
        start, arrays = model.weights(), {}
        for name, sent in reply.arrays.items():
            factor = per_block(factors, start[name])
            if reply.is_change:
                arrays[name] = (sent * factor).to(sent.dtype)
            else:
                arrays[name] = start[name].cpu().lerp(sent, factor)
        return replace(reply, arrays=arrays)


@dataclass(eq=False, kw_only=True)
class Liar(Client):
    """Claims `factor` times its rows in all sums, and gives each class's sums to another. Some rows
    could have such sums, so no check can tell."""

    factor: float

    def answer(self, query: Query[Any], model: Model, is_masked: bool = False) -> Any:
        reply = super().answer(query, model, is_masked)
        if not isinstance(query, SumQuery) or query.needs_weights:
            return reply
        if isinstance(reply, NormalEquations):
            reply = replace(reply, by_class=reply.by_class.flip(0))
        return reply.converted(lambda tensor: tensor * self.factor)
