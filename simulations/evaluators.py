"""Scoring and calibrating a model: on rows that the server holds, or on the nodes' own."""

from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from fedkanecoc.algorithms.base import Metrics
from fedkanecoc.data.datasets import Dataset
from fedkanecoc.errors import RunError
from fedkanecoc.federation.base import Federation
from fedkanecoc.federation.shard import Shard
from fedkanecoc.fitting.calibration import best_temperature, calibrate
from fedkanecoc.fitting.familiarity import fit_familiarity_alone, set_limit
from fedkanecoc.hardware import threads
from fedkanecoc.inspection.analysis import analyse
from fedkanecoc.inspection.qualifications import other_scores
from fedkanecoc.metrics import score, score_confusion
from fedkanecoc.models.model import Model
from fedkanecoc.queries.evaluation import CONFIDENCES, Evaluate, EvaluationSums, distance_counts

HeldOut = Literal["val", "test"]


class Evaluation(NamedTuple):
    scores: Metrics  # `validation`, `test`, and the other figures of a result that are of one model
    validation_counts: np.ndarray  # the rows of each class
    analysis: dict[str, Any]
    predictions: list[tuple[int, int]]  # each test row's label, and the model's


class CentralEvaluator:
    def __init__(self, dataset: Dataset, workers: int) -> None:
        self.dataset, self.workers = dataset, workers
        self.val, self.test = (Shard(s.examples, s.labels) for s in (dataset.val, dataset.test))

    def score(self, model: Model, split: HeldOut) -> Metrics:
        rows = self.val if split == "val" else self.test
        with threads(self.workers) as pool:
            logits = model.logits_of(rows.inputs(model), pool)
        if not np.isfinite(logits).all():
            raise RunError(
                "Training diverged: the model's outputs are not finite. Lower learning-rate."
            )
        return score(rows.labels, model.probabilities(logits))

    def finish(self, model: Model) -> Evaluation:
        """Calibrate the model on the validation split, and then score it."""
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
        return Evaluation(
            scores,
            self.val.class_counts(model.spec),
            analyse(model, test, labels),
            list(zip(labels, probabilities.argmax(axis=1), strict=True)),
        )


class NodeEvaluator:
    """As `CentralEvaluator`, from the nodes' sums. Those give no AUC and no single predictions."""

    def __init__(self, federation: Federation) -> None:
        self.federation = federation

    def score(self, model: Model, split: HeldOut) -> Metrics:
        return score_confusion(self._sums(model, split).confusion.numpy())

    def finish(self, model: Model) -> Evaluation:
        val = self._sums(model, "val")
        set_limit(model, val.distances.numpy())
        temperature = best_temperature(val.losses.numpy(), float(val.confusion.sum()))
        model.spec = replace(model.spec, temperature=temperature)

        val = self._sums(model, "val")  # again, since the confidences depend on both
        below = np.append(0, val.confidences.cumsum(0))
        percentiles = CONFIDENCES[below.searchsorted(np.linspace(0, below[-1], 101))]
        model.spec = replace(model.spec, confidence_percentiles=tuple(percentiles.tolist()))
        test = self._sums(model, "test")
        scores = {
            "test": score_confusion(test.confusion.numpy()),
            "validation": score_confusion(val.confusion.numpy()),
            "unfamiliar": float(test.unfamiliar.sum() / test.confusion.sum()),
        }
        analysis = {"confusion": test.confusion.long().tolist()}
        return Evaluation(scores, val.confusion.sum(1).numpy(), analysis, [])

    def _sums(self, model: Model, split: HeldOut) -> EvaluationSums:
        return self.federation.total(Evaluate(split), model)
