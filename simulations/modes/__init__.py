"""The ways to train. Each yields, step by step, the model so far and a row of facts."""

from collections.abc import Iterator
from typing import Any, Protocol

from fedkanecoc.models.classifier import Classifier
from fedkanecoc.state import State

Row = dict[str, Any]
Progress = Iterator[tuple[Classifier, Row]]


class Mode(Protocol):
    unit: str
    numbers: range

    def steps(self, done: int, state: State) -> Progress:
        """Those after the first `done`, which led to `state`."""

    def state(self) -> State:
        """After the step that was last yielded."""
