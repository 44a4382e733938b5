"""The baseline without a federation: each client trains a model on its own rows alone."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from fedkanecoc.algorithms.base import Algorithm, Metrics, State
from fedkanecoc.errors import RunError
from fedkanecoc.federation.base import Federation
from fedkanecoc.models.model import Model
from fedkanecoc.tensors import Tensors


@dataclass(frozen=True, kw_only=True)
class LocalState(State):
    untrained: Model


class Local(Algorithm[LocalState]):
    """A step is one client's whole training, and the state's model is that client's.

    Args:
        clients: How many there are.
        algorithm_of: Gives the algorithm of a client, by its number.
        rows_of: Gives its rows.
    """

    def __init__(
        self,
        clients: int,
        algorithm_of: Callable[[int], Algorithm[Any]],
        rows_of: Callable[[int], Federation],
    ) -> None:
        self.steps, self.algorithm_of, self.rows_of = clients, algorithm_of, rows_of

    def init(self, model: Model, federation: Federation) -> LocalState:
        return LocalState(model=model, untrained=model)

    def step(self, state: LocalState, federation: Federation) -> tuple[LocalState, Metrics]:
        client, model = state.done, copy.deepcopy(state.untrained)
        try:
            last, history = self.algorithm_of(client).run(model, self.rows_of(client))
        except RunError as error:
            raise RunError(f"Client {client}: {error}") from None
        return replace(state, model=last.model, done=client + 1), history[-1]

    def restore(
        self, model: Model, federation: Federation, done: int, tensors: Tensors
    ) -> LocalState:
        return LocalState(model=model, untrained=model, done=done)
