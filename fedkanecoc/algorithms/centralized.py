"""Training in one place, epoch by epoch."""

from dataclasses import dataclass, replace

from fedkanecoc.algorithms.base import Algorithm, Metrics, State
from fedkanecoc.federation.base import Federation
from fedkanecoc.federation.pooled import PooledRows
from fedkanecoc.models.model import Model
from fedkanecoc.tensors import Tensors, nest, part
from fedkanecoc.training.groups import GroupTrainer
from fedkanecoc.training.loop import Recipe


@dataclass(frozen=True, kw_only=True)
class CentralizedState(State):
    trainer: GroupTrainer  # which holds the optimiser's state


class Centralized(Algorithm[CentralizedState]):
    """Trains the model in place, on `PooledRows`. `seed` and `client` fix the batches."""

    def __init__(self, epochs: int, recipe: Recipe, seed: int = 0, client: int = 0) -> None:
        self.steps, self.recipe, self.seed, self.client = epochs, recipe, seed, client

    def init(self, model: Model, federation: Federation) -> CentralizedState:
        assert isinstance(federation, PooledRows)
        inputs, labels = federation.inputs(model), federation.labels
        trainer = GroupTrainer(model, inputs, labels, self.recipe, federation.workers)
        return CentralizedState(model=model, trainer=trainer)

    def step(
        self, state: CentralizedState, federation: Federation
    ) -> tuple[CentralizedState, Metrics]:
        epoch = state.done + 1
        loss = state.trainer.epoch(epoch, self.steps, self.seed, self.client)
        return replace(state, done=epoch), {"train_loss": loss}

    def checkpoint(self, state: CentralizedState) -> tuple[CentralizedState, Tensors]:
        return state, nest(model=state.model.state_dict(), optimizer=state.trainer.state())

    def restore(
        self, model: Model, federation: Federation, done: int, tensors: Tensors
    ) -> CentralizedState:
        model.load_state_dict(part(tensors, "model"))
        state = self.init(model, federation)
        state.trainer.restore(part(tensors, "optimizer"))
        return replace(state, done=done)
