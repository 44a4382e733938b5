"""Training without gradient steps: the closed form alone."""

from dataclasses import replace

from fedkanecoc.algorithms.base import Algorithm, Metrics, State
from fedkanecoc.federation.base import Federation
from fedkanecoc.fitting.start import Start
from fedkanecoc.models.model import Model


class ClosedForm(Algorithm[State]):
    """Its one step keeps the model as `fit_start` left it."""

    steps = 1

    def __init__(self, start: Start) -> None:
        self.start = start

    def init(self, model: Model, federation: Federation) -> State:
        return State(model=model)

    def step(self, state: State, federation: Federation) -> tuple[State, Metrics]:
        return replace(state, done=1), {"train_loss": self.start.error, **federation.attendance()}
