"""Training in one place: on all rows, or on one client's."""

from collections.abc import Iterator

import numpy as np
import torch

from fedkanecoc.factory import make_recipe
from fedkanecoc.fitting.pooled import PooledRows
from fedkanecoc.fitting.start import fit_start
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.settings import Settings
from fedkanecoc.state import State, nest, part
from fedkanecoc.training.groups import GroupTrainer


class CentralRun:
    def __init__(
        self,
        model: Classifier,
        settings: Settings,
        examples: np.ndarray,
        labels: np.ndarray,
        workers: int,
        client: int = 0,
    ) -> None:
        self.model, self.settings, self.client = model, settings, client
        self.rows, self.labels = PooledRows(examples, labels, workers), labels

    def epochs(self, done: int = 0, state: State | None = None) -> Iterator[float | None]:
        """Trains the model in place, and gives the loss after each epoch. It may go on from the
        `state` after `done` of them."""
        model, settings, rows = self.model, self.settings, self.rows
        if state:
            model.load_state_dict(part(state, "model"))
            self.class_weights = state["class_weights"].tolist()
        else:
            self.class_weights, error = fit_start(model, rows.ask, settings)
            if settings.strategy == "oneshot":
                yield error
                return
        recipe = make_recipe(settings, model.spec, self.class_weights)
        self.trainer = GroupTrainer(model, rows.inputs(model), self.labels, recipe, rows.workers)
        if state:
            self.trainer.restore(part(state, "optimizer"))
        for epoch in range(done + 1, settings.epochs + 1):
            yield self.trainer.epoch(epoch, settings.epochs, settings.seed, self.client)

    def state(self) -> State:
        state = nest(model=self.model.state_dict(), optimizer=self.trainer.state())
        return state | {"class_weights": torch.tensor(self.class_weights, dtype=torch.float64)}
