"""Training in one place: on all rows, or on one client's."""

from collections.abc import Iterator

import numpy as np

from fedkanecoc.factory import make_recipe
from fedkanecoc.fitting.pooled import PooledRows
from fedkanecoc.fitting.start import fit_start
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.seeds import generator
from fedkanecoc.settings import Settings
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

    def epochs(self) -> Iterator[float | None]:
        """Trains the model in place, and gives the loss after each epoch."""
        model, settings, rows = self.model, self.settings, self.rows
        class_weights, error = fit_start(
            model,
            rows.ask,
            generator(settings.seed, "filters"),
            closed_form=settings.closed_form,
            balance=settings.balance_classes,
        )
        if settings.strategy == "oneshot":
            yield error
            return
        recipe = make_recipe(settings, model.spec, class_weights)
        trainer = GroupTrainer(model, rows.inputs(model), self.labels, recipe, rows.workers)
        for epoch in range(1, settings.epochs + 1):
            yield trainer.epoch(epoch, settings.epochs, settings.seed, self.client)
