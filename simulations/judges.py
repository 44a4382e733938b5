"""Scoring and calibrating a model: on rows that the server holds, or on the nodes' own."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fedkanecoc.data.datasets import Dataset
from fedkanecoc.errors import RunError
from fedkanecoc.fitting.calibration import best_temperature, calibrate
from fedkanecoc.fitting.shard import Shard
from fedkanecoc.fitting.tally import CONFIDENCES
from fedkanecoc.inspection.analysis import analyse
from fedkanecoc.metrics import score, score_confusion
from fedkanecoc.models.classifier import Classifier
from simulations.modes import Row
from strategies.sums import SumCollector


class Judgement(NamedTuple):
    validation: Row
    test: Row
    analysis: dict[str, Any]
    predictions: list[tuple[int, int]]  # each test row's label, and the model's


class CentralJudge:
    def __init__(self, dataset: Dataset) -> None:
        self.val, self.test = (Shard(s.examples, s.labels) for s in (dataset.val, dataset.test))

    def validate(self, model: Classifier) -> Row:
        return score(self.val.labels, model.probabilities(_logits(model, self.val)))

    def finish(self, model: Classifier) -> Judgement:
        """Calibrates the model first."""
        val_logits = _logits(model, self.val)
        calibrate(model, val_logits, self.val.labels)
        labels, logits = self.test.labels, _logits(model, self.test)
        probabilities = model.probabilities(logits)
        return Judgement(
            score(self.val.labels, model.probabilities(val_logits)),
            score(labels, probabilities),
            analyse(model, logits, labels),
            list(zip(labels, probabilities.argmax(axis=1), strict=True)),
        )


class NodeJudge:
    """As `CentralJudge`, from counts. Those give no AUC and no single predictions."""

    def __init__(self, sums: SumCollector) -> None:
        self.sums = sums

    def validate(self, model: Classifier) -> Row:
        self.last = self._tally(model, "val")
        return score_confusion(self.last["confusion"])

    def finish(self, model: Classifier) -> Judgement:
        """After `validate` of the same model."""
        temperature = best_temperature(self.last["losses"], self.last["confusion"].sum())
        model.spec = replace(model.spec, temperature=temperature)
        validation, below = self.validate(model), np.append(0, self.last["confidences"].cumsum())
        percentiles = CONFIDENCES[below.searchsorted(np.linspace(0, below[-1], 101))]
        model.spec = replace(model.spec, confidence_percentiles=tuple(percentiles.tolist()))
        confusion = self._tally(model, "test")["confusion"]
        analysis = {"confusion": confusion.astype(int).tolist()}
        return Judgement(validation, score_confusion(confusion), analysis, [])

    def _tally(self, model: Classifier, split: str) -> dict[str, np.ndarray]:
        sums = self.sums.ask("tally", model, model.weights(), split=split)
        return {name: tensor.numpy() for name, tensor in sums.items()}


def _logits(model: Classifier, split: Shard) -> np.ndarray:
    logits = model.bank_logits(split.inputs(model))
    if not np.isfinite(logits).all():
        raise RunError(
            "Training diverged: the model's outputs are not finite. Lower learning-rate."
        )
    return logits
