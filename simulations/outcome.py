"""Scoring a run's models on the rows that the server holds, and storing them."""

import hashlib
from statistics import fmean
from typing import Any

import numpy as np

from fedkanecoc.data.datasets import Dataset
from fedkanecoc.errors import RunError
from fedkanecoc.fitting.calibration import calibrate
from fedkanecoc.fitting.shard import Shard
from fedkanecoc.inspection.analysis import analyse
from fedkanecoc.metrics import score
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.models.files import model_bytes
from simulations.modes import Row
from simulations.run_folder import RunFolder


class Outcome:
    """Of the run's model, or in local mode of each client's."""

    def __init__(self, folder: RunFolder, dataset: Dataset) -> None:
        self.folder, self.digest = folder, hashlib.sha256()
        self.val, self.held_out = (Shard(s.examples, s.labels) for s in (dataset.val, dataset.test))
        self.test: list[Row] = []
        self.validation: list[Row] = []

    def validate(self, model: Classifier) -> Row:
        return score(self.val.labels, model.probabilities(_logits(model, self.val)))

    def add(self, model: Classifier, file_name: str, **columns: int) -> dict[str, Any]:
        """Calibrates a finished model, and gives the analysis of its test split."""
        calibrate(model, _logits(model, self.val), self.val.labels)
        labels, logits = self.held_out.labels, _logits(model, self.held_out)
        probabilities = model.probabilities(logits)
        self.test.append(score(labels, probabilities))
        self.validation.append(self.validate(model))
        pairs = zip(labels, probabilities.argmax(axis=1), strict=True)
        rows = ([index, *pair, *columns.values()] for index, pair in enumerate(pairs))
        self.folder.append_rows("predictions.csv", ["index", "label", "predicted", *columns], rows)
        stored = model_bytes(model)
        self.folder.write(file_name, stored)
        self.digest.update(stored)
        return analyse(model, logits, labels)


def mean_scores(scores: list[Row]) -> Row:
    return {
        key: None if first is None else fmean(row[key] for row in scores)
        for key, first in scores[0].items()
    }


def _logits(model: Classifier, split: Shard) -> np.ndarray:
    logits = model.bank_logits(split.inputs(model))
    if not np.isfinite(logits).all():
        raise RunError(
            "Training diverged: the model's outputs are not finite. Lower learning-rate."
        )
    return logits
