"""Simulated clients that misbehave, to study robust aggregation with."""

from dataclasses import dataclass, replace
from typing import Any

import torch

from fedkanecoc.algorithms.aggregation import per_block
from fedkanecoc.federation.client import Client
from fedkanecoc.federation.query import Query
from fedkanecoc.models.model import Model
from fedkanecoc.queries.training import TrainLocally


@dataclass(eq=False, kw_only=True)
class Attacker(Client):
    """Trains honestly, and then multiplies its change by `factor`: of these `bits`, or of all."""

    factor: float
    bits: tuple[int, ...]

    def answer(self, query: Query[Any], model: Model) -> Any:
        reply = super().answer(query, model)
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
