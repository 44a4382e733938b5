"""Training without gradient steps: the closed form alone, from exact or from noisy sums."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from fedkanecoc.algorithms.base import Algorithm, Metrics, State
from fedkanecoc.federation.base import Federation
from fedkanecoc.federation.query import SumQuery
from fedkanecoc.fitting.private import fit_privately
from fedkanecoc.fitting.start import Start
from fedkanecoc.models.model import Model
from fedkanecoc.queries.private import NoisySums
from fedkanecoc.seeds import generator
from fedkanecoc.tensors import Tensors, nest, part


class ClosedForm(Algorithm[State]):
    """Its one step keeps the model as `fit_start` left it."""

    steps = 1

    def __init__(self, start: Start) -> None:
        self.start = start

    def init(self, model: Model, federation: Federation) -> State:
        return State(model=model)

    def step(self, state: State, federation: Federation) -> tuple[State, Metrics]:
        return replace(state, done=1), {"train_loss": self.start.error, **federation.attendance()}


@dataclass(frozen=True, kw_only=True)
class PrivateState(State):
    answers: Tensors = field(default_factory=dict)  # that an interrupted run has paid for


@dataclass(frozen=True)
class PrivateClosedForm(Algorithm[PrivateState]):
    """Asking again would cost privacy, so it passes its answers to `save` as they come."""

    steps = 1

    budget: float
    balance_classes: bool
    seed: int
    save: Callable[[Tensors], None]

    def init(self, model: Model, federation: Federation) -> PrivateState:
        return PrivateState(model=model)

    def step(self, state: PrivateState, federation: Federation) -> tuple[PrivateState, Metrics]:
        log, rng = ReplayLog(federation, state.answers, self.save), generator(self.seed, "filters")
        spent = fit_privately(state.model, log, self.budget, rng, self.balance_classes)
        return replace(state, done=1, privacy_spent=spent), {"train_loss": None, **log.attendance()}

    def restore(
        self, model: Model, federation: Federation, done: int, tensors: Tensors
    ) -> PrivateState:
        return PrivateState(model=model, answers=tensors)


class ReplayLog(Federation):
    """Gives the stored `answers` again, by their position, and asks only for the later ones."""

    def __init__(
        self, federation: Federation, answers: Tensors, save: Callable[[Tensors], None]
    ) -> None:
        self.federation, self.size, self.save = federation, federation.size, save
        self.answers: dict[str, Tensor] = dict(answers)
        self.position = 0

    def total(self, query: SumQuery[Any], model: Model) -> Any:
        key = str(self.position)
        self.position += 1
        if not part(self.answers, key):
            self.answers |= nest(**{key: self.federation.total(query, model).to_tensors()})
            self.answers["clients"] = torch.tensor(self.federation.attendance()["clients"])
            self.save(self.answers)
        return NoisySums.from_tensors(part(self.answers, key))

    def attendance(self) -> dict[str, int]:
        return {"clients": int(self.answers["clients"])}
