"""A whole run: all sums over the training rows, and then the steps.

No such sum comes later. Were a client lost in between, the difference would be its own.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from fedkanecoc.algorithms.base import Algorithm, Metrics, State
from fedkanecoc.federation.base import Federation
from fedkanecoc.fitting.familiarity import give_familiarity, learn_familiarity
from fedkanecoc.fitting.start import Start
from fedkanecoc.models.familiarity import Familiarity
from fedkanecoc.models.model import Model
from fedkanecoc.tensors import Tensors, nest, part


@dataclass(frozen=True, kw_only=True)
class StagesState(State):
    start: Start
    algorithm: Algorithm[Any]
    inner: State
    familiarity: Familiarity | None  # for the last model

    def remembered_round(self, client: int) -> int:
        return self.inner.remembered_round(client)


class Stages(Algorithm[StagesState]):
    """Runs an algorithm from a fitted start.

    Args:
        fit: Fits the model's start in place: its features, and perhaps the closed form.
        make_algorithm: Takes what that fit found, such as class weights and step sizes.
        on_start: Sees the model before the first step.
        learn_familiarity: Whether the last model learns what its training rows look like.
    """

    def __init__(
        self,
        fit: Callable[[Model, Federation], Start],
        make_algorithm: Callable[[Start], Algorithm[Any]],
        on_start: Callable[[Model, Start], None] = lambda model, start: None,
        learn_familiarity: bool = True,
    ) -> None:
        self.fit, self.make_algorithm, self.on_start = fit, make_algorithm, on_start
        self.learn_familiarity = learn_familiarity
        self.steps = make_algorithm(Start()).steps  # which also refuses a bad strategy in time

    def init(self, model: Model, federation: Federation) -> StagesState:
        start = self.fit(model, federation)
        familiarity = learn_familiarity(model, federation) if self.learn_familiarity else None
        self.on_start(model, start)
        algorithm = self.make_algorithm(start)
        inner = algorithm.init(model, federation)
        return StagesState(
            model=model, start=start, algorithm=algorithm, inner=inner, familiarity=familiarity
        )

    def step(self, state: StagesState, federation: Federation) -> tuple[StagesState, Metrics]:
        inner, metrics = state.algorithm.step(state.inner, federation)
        if inner.done == self.steps and state.familiarity:
            give_familiarity(inner.model, state.familiarity)
        return replace(state, model=inner.model, done=inner.done, inner=inner), metrics

    def checkpoint(self, state: StagesState) -> tuple[StagesState, Tensors]:
        inner, tensors = state.algorithm.checkpoint(state.inner)
        learned = nest(familiarity=state.familiarity.state_dict() if state.familiarity else {})
        return replace(state, inner=inner), {**tensors, **state.start.to_tensors(), **learned}

    def restore(
        self, model: Model, federation: Federation, done: int, tensors: Tensors
    ) -> StagesState:
        start = Start.from_tensors(tensors)
        start.restore(model)
        algorithm = self.make_algorithm(start)
        inner = algorithm.restore(model, federation, done, tensors)
        familiarity = None
        if stored := part(tensors, "familiarity"):
            familiarity = Familiarity(model.spec).to(model.device)
            familiarity.load_state_dict(stored)
        elif self.learn_familiarity:  # as in a checkpoint of format 1
            familiarity = learn_familiarity(inner.model, federation)
        return StagesState(
            model=inner.model,
            done=done,
            start=start,
            algorithm=algorithm,
            inner=inner,
            familiarity=familiarity,
        )
