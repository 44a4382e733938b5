"""The ways to train. Each yields, step by step, the model so far and a row of facts."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol

from fedkanecoc.fitting.sums import Ask
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.settings import Settings
from fedkanecoc.state import State

Row = dict[str, Any]
Progress = Iterator[tuple[Classifier, Row]]
# Sees the closed form that steps are about to start from, and the settings with their sizes.
OnStart = Callable[[Classifier, Settings], None]


class Mode(Protocol):
    unit: str
    numbers: range

    @property
    def ask(self) -> Ask:
        """Of the rows that the last model was trained on."""

    def steps(self, done: int, state: State, on_start: OnStart) -> Progress:
        """Those after the first `done`, which led to `state`."""

    def state(self) -> State:
        """After the step that was last yielded."""
