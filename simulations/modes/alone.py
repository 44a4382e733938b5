"""Training without a federation: on all rows, or on each client's."""

import copy

import numpy as np

from fedkanecoc.data.splits import Split
from fedkanecoc.errors import RunError
from fedkanecoc.fitting.sums import Ask
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.settings import Settings
from fedkanecoc.state import State
from fedkanecoc.training.centralized import CentralRun
from simulations.modes import OnStart, Progress
from simulations.resources import usable_cores


class Centralized:
    def __init__(self, model: Classifier, settings: Settings, rows: Split, client: int = 0) -> None:
        epochs = 1 if settings.strategy == "oneshot" else settings.epochs
        self.unit, self.numbers = "epoch", range(1, epochs + 1)
        cores = usable_cores(settings)
        self.run = CentralRun(model, settings, rows.examples, rows.labels, cores, client)
        self.ask: Ask = self.run.rows.ask

    def steps(self, done: int, state: State, on_start: OnStart) -> Progress:
        losses = self.run.epochs(done, state, on_start)
        return ((self.run.model, {"train_loss": loss}) for loss in losses)

    def state(self) -> State:
        return self.run.state()


class Local:
    """Each step gives what one client reached alone."""

    def __init__(
        self, model: Classifier, settings: Settings, train: Split, shards: list[np.ndarray]
    ) -> None:
        self.model, self.settings, self.train, self.shards = model, settings, train, shards
        self.unit, self.numbers = "client", range(len(shards))
        self.ask: Ask  # of the client that was trained last

    def steps(self, done: int, state: State, on_start: OnStart) -> Progress:
        for client in self.numbers[done:]:
            model, rows = copy.deepcopy(self.model), self.train.take(self.shards[client])
            alone = Centralized(model, self.settings, rows, client)
            self.ask = alone.ask
            try:
                *_, last = alone.steps(0, {}, on_start)
            except RunError as error:
                raise RunError(f"Client {client}: {error}") from None
            yield last

    def state(self) -> State:
        return {}
