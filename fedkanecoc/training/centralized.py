"""Training in one place: on all rows, or on one client's."""

from collections.abc import Callable, Iterator

import numpy as np

from fedkanecoc.factory import make_recipe
from fedkanecoc.fitting.pooled import PooledRows
from fedkanecoc.fitting.start import Start, fit_start
from fedkanecoc.fitting.step_sizes import with_step_sizes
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

    def epochs(
        self,
        done: int = 0,
        state: State | None = None,
        on_start: Callable[[Classifier, Settings], None] = lambda model, settings: None,
    ) -> Iterator[float | None]:
        """Trains the model in place, and gives the loss after each epoch. It may go on from the
        `state` after `done` of them. `on_start` sees the closed form that the epochs start from,
        and the settings with their step sizes."""
        model, rows = self.model, self.rows
        if state:
            model.load_state_dict(part(state, "model"))
        self.start = Start.from_state(state) if state else fit_start(model, rows.ask, self.settings)
        if self.settings.strategy == "oneshot":
            yield self.start.error
            return
        settings = with_step_sizes(self.settings, self.start.step_sizes)
        if settings.closed_form and not state:
            on_start(model, settings)
        recipe = make_recipe(settings, model.spec, self.start.class_weights)
        self.trainer = GroupTrainer(model, rows.inputs(model), self.labels, recipe, rows.workers)
        if state:
            self.trainer.restore(part(state, "optimizer"))
        for epoch in range(done + 1, settings.epochs + 1):
            yield self.trainer.epoch(epoch, settings.epochs, settings.seed, self.client)

    def state(self) -> State:
        state = nest(model=self.model.state_dict(), optimizer=self.trainer.state())
        return state | self.start.state()
