"""A whole run: the sums before the steps, the steps, and the sums after them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from fedkanecoc.algorithms.base import Algorithm, Metrics, State
from fedkanecoc.federation.base import Federation
from fedkanecoc.fitting.familiarity import fit_familiarity
from fedkanecoc.fitting.start import Start
from fedkanecoc.models.model import Model
from fedkanecoc.tensors import Tensors


@dataclass(frozen=True, kw_only=True)
class StagesState(State):
    start: Start
    algorithm: Algorithm[Any]
    inner: State

    def remembered_round(self, client: int) -> int:
        return self.inner.remembered_round(client)


class Stages(Algorithm[StagesState]):
    """Runs an algorithm between two fits.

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
        self.on_start(model, start)
        algorithm = self.make_algorithm(start)
        inner = algorithm.init(model, federation)
        return StagesState(model=model, start=start, algorithm=algorithm, inner=inner)

    def step(self, state: StagesState, federation: Federation) -> tuple[StagesState, Metrics]:
        inner, metrics = state.algorithm.step(state.inner, federation)
        if inner.done == self.steps and self.learn_familiarity:
            fit_familiarity(inner.model, federation)
        return replace(state, model=inner.model, done=inner.done, inner=inner), metrics

    def checkpoint(self, state: StagesState) -> tuple[StagesState, Tensors]:
        inner, tensors = state.algorithm.checkpoint(state.inner)
        return replace(state, inner=inner), {**tensors, **state.start.to_tensors()}

    def restore(
        self, model: Model, federation: Federation, done: int, tensors: Tensors
    ) -> StagesState:
        start = Start.from_tensors(tensors)
        start.restore(model)
        algorithm = self.make_algorithm(start)
        inner = algorithm.restore(model, federation, done, tensors)
        return StagesState(
            model=inner.model, done=done, start=start, algorithm=algorithm, inner=inner
        )
