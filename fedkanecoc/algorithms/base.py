"""An algorithm is `init` and `step`, with all that it knows in an explicit state."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from fedkanecoc.federation.base import Federation
from fedkanecoc.models.model import Model
from fedkanecoc.tensors import Tensors

Metrics = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class State:
    model: Model
    done: int = 0  # steps
    epsilon: float = 0  # that a private run spends

    def remembered_round(self, client: int) -> int:
        """The round whose memory that client goes on from; 0 if it has none."""
        return 0


S = TypeVar("S", bound=State)


class Algorithm(Generic[S]):
    steps: int  # rounds, epochs or clients
    checkpoints_every_step = False  # else only when one is due

    def init(self, model: Model, federation: Federation) -> S:
        """The state before the first step."""
        raise NotImplementedError

    def step(self, state: S, federation: Federation) -> tuple[S, Metrics]:
        """The state after one more step, and what was measured in it, which may be nothing."""
        raise NotImplementedError

    def checkpoint(self, state: S) -> tuple[S, Tensors]:
        """The state to go on with once these tensors, which describe it, have been stored."""
        return state, {}

    def restore(self, model: Model, federation: Federation, done: int, tensors: Tensors) -> S:
        """The state of a checkpoint after `done` steps. `model` is as `init` would get it."""
        raise NotImplementedError

    def run(self, model: Model, federation: Federation) -> tuple[S, list[Metrics]]:
        """Take all steps. Gives the last state, and the metrics of each step."""
        state, history = self.init(model, federation), []
        while state.done < self.steps:
            state, metrics = self.step(state, federation)
            history.append(metrics)
        return state, history
