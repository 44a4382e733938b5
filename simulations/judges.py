"""Scoring and calibrating a model: on rows that the server holds, or on the nodes' own."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fedkanecoc.data.datasets import Dataset
from fedkanecoc.errors import RunError
from fedkanecoc.fitting.calibration import best_temperature, calibrate
from fedkanecoc.fitting.familiarity import fit_familiarity_alone, set_limit
from fedkanecoc.fitting.shard import Shard
from fedkanecoc.fitting.tally import CONFIDENCES, distance_counts
from fedkanecoc.inspection.analysis import analyse
from fedkanecoc.inspection.qualifications import other_scores
from fedkanecoc.metrics import score, score_confusion
from fedkanecoc.models.classifier import Classifier
from simulations.modes import Row
from strategies.sums import SumCollector


class Judgement(NamedTuple):
    scores: Row  # `validation`, `test`, and the other figures of a result that are of one model
    validation_counts: np.ndarray  # the rows of each class
    analysis: dict[str, Any]
    predictions: list[tuple[int, int]]  # each test row's label, and the model's


class CentralJudge:
    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self.val, self.test = (Shard(s.examples, s.labels) for s in (dataset.val, dataset.test))

    def score(self, model: Classifier, split: str) -> Row:
        """On `val` or `test`."""
        rows: Shard = getattr(self, split)
        return score(rows.labels, model.probabilities(_logits(model, rows)))

    def finish(self, model: Classifier) -> Judgement:
        """Calibrates the model first."""
        if model.familiarity:
            set_limit(model, distance_counts(model, self.val))
        else:  # in a private run the clients are not asked
            fit_familiarity_alone(model, self.dataset.val.examples)
        val, test = self.val.read(model), self.test.read(model)
        calibrate(model, val, self.val.labels)
        labels, probabilities = self.test.labels, model.probabilities(test.logits)
        scores = {
            "test": score(labels, probabilities),
            "validation": score(self.val.labels, model.probabilities(val.logits)),
            "unfamiliar": float(test.unfamiliar.mean()),
            **other_scores(labels, probabilities, self.dataset.seen_in_training),
        }
        return Judgement(
            scores,
            np.bincount(self.val.labels, minlength=probabilities.shape[1]),
            analyse(model, test, labels),
            list(zip(labels, probabilities.argmax(axis=1), strict=True)),
        )


class NodeJudge:
    """As `CentralJudge`, from counts. Those give no AUC and no single predictions."""

    def __init__(self, sums: SumCollector) -> None:
        self.sums = sums
        self._last: dict[str, np.ndarray] = {}

    def score(self, model: Classifier, split: str) -> Row:
        return score_confusion(self._tally(model, split)["confusion"])

    def finish(self, model: Classifier) -> Judgement:
        """The model must be the one that was last scored, on `val`."""
        set_limit(model, self._last["distances"])
        temperature = best_temperature(self._last["losses"], self._last["confusion"].sum())
        model.spec = replace(model.spec, temperature=temperature)
        val = self._tally(model, "val")
        below = np.append(0, val["confidences"].cumsum())
        percentiles = CONFIDENCES[below.searchsorted(np.linspace(0, below[-1], 101))]
        model.spec = replace(model.spec, confidence_percentiles=tuple(percentiles.tolist()))
        test = self._tally(model, "test")
        scores = {
            "test": score_confusion(test["confusion"]),
            "validation": score_confusion(val["confusion"]),
            "unfamiliar": float(test["unfamiliar"].sum() / test["confusion"].sum()),
        }
        analysis = {"confusion": test["confusion"].astype(int).tolist()}
        return Judgement(scores, val["confusion"].sum(axis=1), analysis, [])

    def _tally(self, model: Classifier, split: str) -> dict[str, np.ndarray]:
        sums = self.sums.ask("tally", model, model.weights(), split=split)
        self._last = {name: tensor.numpy() for name, tensor in sums.items()}
        return self._last


def _logits(model: Classifier, split: Shard) -> np.ndarray:
    logits = model.bank_logits(split.inputs(model))
    if not np.isfinite(logits).all():
        raise RunError(
            "Training diverged: the model's outputs are not finite. Lower learning-rate."
        )
    return logits
