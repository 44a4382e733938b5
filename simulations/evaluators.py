"""Scoring and calibrating a model: on rows that the server holds, or on the nodes' own."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from fedkanecoc.algorithms.base import Metrics
from fedkanecoc.data.splits import groups_of
from fedkanecoc.data.study import Study
from fedkanecoc.errors import RunError
from fedkanecoc.federation.base import Federation
from fedkanecoc.federation.query import Request
from fedkanecoc.federation.shard import Shard
from fedkanecoc.fitting.calibration import best_temperature, calibrate, calibrate_findings
from fedkanecoc.fitting.familiarity import fit_familiarity_alone, set_limit
from fedkanecoc.hardware import threads
from fedkanecoc.inspection.analysis import analyse
from fedkanecoc.inspection.harmonisation import colours_of, harmonised
from fedkanecoc.inspection.intervals import Intervals, intervals
from fedkanecoc.inspection.qualifications import other_scores
from fedkanecoc.inspection.site_scores import MOST_WITH_INTERVALS, Scored, score_rows, score_sums
from fedkanecoc.inspection.thresholds import diagnostic_tests
from fedkanecoc.metrics import score, score_confusion
from fedkanecoc.models.model import Model
from fedkanecoc.queries.evaluation import CONFIDENCES, Evaluate, EvaluationSums, distance_counts
from fedkanecoc.settings import Settings
from simulations.resources import usable_cores

HeldOut = Literal["val", "test"]


@dataclass
class Evaluation:
    scores: Metrics  # `validation`, `test`, and the other figures of a result that are of one model
    class_counts: tuple[np.ndarray, np.ndarray]  # of the validation and the test split
    analysis: dict[str, Any]
    by_site: dict[str, Scored]
    intervals: Intervals = field(default_factory=dict)  # of `test`
    thresholds: dict[str, Any] = field(default_factory=dict)  # by class
    probabilities: np.ndarray | None = None  # of each test row, if the server has the rows
    rows_by_site: dict[str, np.ndarray] = field(default_factory=dict)


class CentralEvaluator:
    def __init__(self, study: Study, settings: Settings) -> None:
        self.dataset, self.settings = study.dataset, settings
        self.val, self.test = (
            Shard(split.examples, split.labels) for split in (study.dataset.val, study.dataset.test)
        )
        # A drawn share of the test split would show a private client's mix of classes.
        is_secret = settings.dp_epsilon and settings.partition != "natural"
        self.rows_by_site = {} if is_secret else study.test_rows_by_site()

    def score(self, model: Model, split: HeldOut) -> Metrics:
        rows = self.val if split == "val" else self.test
        with threads(usable_cores(self.settings)) as pool:
            logits = model.logits_of(rows.inputs(model, pool), pool)
        if not np.isfinite(logits).all():
            raise RunError(
                "Training diverged: the model's outputs are not finite. Lower learning-rate."
            )
        return score(rows.labels, model.probabilities(logits))

    def finish(self, model: Model, owner: str | None = None) -> Evaluation:
        """Calibrate the model on the validation split, and then score it. A model that has an
        `owner` is scored on all rows too, but on no other site's alone."""
        spec = model.spec
        with threads(usable_cores(self.settings)) as pool:
            self.test.inputs(model, pool)
        if not spec.columns:
            model.spec = replace(spec, colours=colours_of(self.dataset.val.examples))
        if model.familiarity:
            set_limit(model, distance_counts(model, self.val))
        else:  # in a private run the clients are not asked
            fit_familiarity_alone(model, self.dataset.val.examples)
        val, test, labels = self.val.read(model), self.test.read(model), self.test.labels
        if spec.is_multi_label:
            calibrate_findings(model, val.logits, self.val.labels)
        else:
            calibrate(model, val, self.val.labels)

        scores: Metrics = {"unfamiliar": float(test.unfamiliar.mean())}
        if self.settings.effective().get("harmonise") and not (spec.columns or spec.is_multi_label):
            plain = score(labels, model.probabilities(test.logits), only_present=True)
            scores["test_without_harmonising"] = plain
            test = harmonised(model, test, self.test.inputs(model))
        of_val, of_test = (model.probabilities(reading.logits) for reading in (val, test))
        scores |= {"test": score(labels, of_test), "validation": score(self.val.labels, of_val)}
        scores |= other_scores(labels, of_test, self.dataset.seen_in_training)

        by_site = {
            name: self._on_site(name, of_test[rows])
            for name, rows in self.rows_by_site.items()
            if owner in (None, name)
        }
        counts = self.val.class_counts(spec), self.test.class_counts(spec)
        analysis = {} if spec.is_multi_label else analyse(model, test, labels)
        evaluation = Evaluation(
            scores, counts, analysis, by_site, probabilities=of_test, rows_by_site=self.rows_by_site
        )
        if owner is None:
            known = score_rows(labels, of_test, self._groups)["precisions"]
            evaluation.intervals = intervals(scores["test"], known)
            evaluation.thresholds, analysis["curves"] = diagnostic_tests(
                model.spec.class_names,
                (self.val.labels, of_val),
                (labels, of_test, self._groups),
                self.settings.sensitivity,
            )
        return evaluation

    def of_own_model(self, model: Model, site: str) -> tuple[Scored, np.ndarray]:
        """Its scores on that site's test rows, and their probabilities."""
        inputs = self.test.inputs(model)[self.rows_by_site[site]]
        probabilities = model.probabilities(model.logits_of(inputs))
        return self._on_site(site, probabilities), probabilities

    def _on_site(self, site: str, probabilities: np.ndarray) -> Scored:
        rows, are_few = self.rows_by_site[site], len(self.rows_by_site) <= MOST_WITH_INTERVALS
        groups = self._groups[rows] if are_few else None
        return score_rows(self.test.labels[rows], probabilities, groups)

    @cached_property
    def _groups(self) -> np.ndarray:
        return groups_of(self.dataset.test)


class NodeEvaluator:
    """As `CentralEvaluator`, from the nodes' sums. Those give no AUC and no single predictions."""

    def __init__(self, federation: Federation, site_names: Sequence[str]) -> None:
        self.federation, self.site_names = federation, site_names

    def score(self, model: Model, split: HeldOut) -> Metrics:
        return score_confusion(self._sums(model, split).confusion.numpy())

    def finish(self, model: Model, owner: str | None = None) -> Evaluation:
        val = self._sums(model, "val")
        set_limit(model, val.distances.numpy())
        temperature = best_temperature(val.losses.numpy(), float(val.confusion.sum()))
        model.spec = replace(model.spec, temperature=temperature)

        val = self._sums(model, "val")  # again, since the confidences depend on both
        below = np.append(0, val.confidences.cumsum(0))
        percentiles = CONFIDENCES[below.searchsorted(np.linspace(0, below[-1], 101))]
        model.spec = replace(model.spec, confidence_percentiles=tuple(percentiles.tolist()))

        test, by_site, tallies = self._on_test_rows(model)
        scores: Metrics = {
            "test": score_confusion(test.confusion.numpy()),
            "validation": score_confusion(val.confusion.numpy()),
            "unfamiliar": float(test.unfamiliar.sum() / test.confusion.sum()),
        }
        known = score_sums(test.confusion.numpy(), tallies)["precisions"]
        analysis = {"confusion": test.confusion.long().tolist()}
        counts = val.confusion.sum(1).numpy(), test.confusion.sum(1).numpy()
        return Evaluation(scores, counts, analysis, by_site, intervals(scores["test"], known))

    def _on_test_rows(self, model: Model) -> tuple[EvaluationSums, dict[str, Scored], np.ndarray]:
        """The total, each site's scores if the nodes show them, and the blocks for intervals."""
        if not self.federation.shows_single_scores():
            total = self._sums(model, "test")
            return total, {}, total.tallies.numpy()

        total, by_site, tallies = Evaluate("test").zero(model), {}, []
        requests = dict.fromkeys(range(self.federation.size), Request(Evaluate("test"), model))
        for client, sums in self.federation.each(requests, shaped_like=total):
            total.add(sums)
            tallies.append(sums.tallies.numpy())
            if sums.confusion.any():
                by_site[self.site_names[client]] = score_sums(sums.confusion.numpy(), tallies[-1])
        return total, by_site, np.concatenate(tallies)

    def _sums(self, model: Model, split: HeldOut) -> EvaluationSums:
        return self.federation.total(Evaluate(split), model)
