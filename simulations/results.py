"""What a run has found so far, and the files that it becomes."""

import hashlib
import json
import platform
from dataclasses import dataclass, field
from importlib.metadata import version
from statistics import fmean
from typing import Any

import numpy as np

import fedkanecoc
from fedkanecoc.algorithms.base import Metrics
from fedkanecoc.data.own_partitions import CLIENT, ROW, row_names
from fedkanecoc.data.splits import count_labels, independent_counts
from fedkanecoc.factory import with_auto_resolved
from fedkanecoc.fitting.step_sizes import StepSizes
from fedkanecoc.inspection.qualifications import is_at_chance, missing_classes
from fedkanecoc.inspection.site_scores import Scored, summarise
from fedkanecoc.limits import count_parameters
from fedkanecoc.models.files import model_bytes
from fedkanecoc.models.model import Model
from fedkanecoc.models.spec import ModelSpec
from fedkanecoc.settings import Settings
from simulations.evaluators import Evaluation
from simulations.inputs import Inputs
from simulations.migration import metrics_for_header
from simulations.personal_models import PersonalModels
from simulations.predictions import prediction_columns
from simulations.reports.run_page import write_run_page
from simulations.run_folder import MODEL, RunFolder

_PACKAGES = ("torch", "numpy", "numba", "flwr", "scikit-learn", "medmnist")
_AUTOMATIC = (
    *("bits", "grid", "feature-count", "turnable", "backbone-size", "filter-size"),
    *("optimizer", "learning-rate", "server-momentum", "server-rate"),
)
_FACTS = ("done", "seconds", "failures", "models", "starts", "scores", "by_site")


@dataclass
class Results:
    folder: RunFolder
    settings: Settings
    inputs: Inputs
    deployed: bool
    # What a checkpoint keeps. Local mode has a model per client, and the others one.
    done: int = 0
    seconds: float = 0
    failures: list[Metrics] = field(default_factory=list)
    models: list[str] = field(default_factory=list)
    starts: list[Metrics] = field(default_factory=list)  # the closed forms, before any step
    scores: list[Metrics] = field(default_factory=list)
    by_site: dict[str, Scored] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.schema, self.study = self.inputs.schema, self.inputs.study
        self.dataset = self.study.dataset if self.study else None
        self.last: Evaluation | None = None
        self.personal: PersonalModels | None = None
        self.analysis: dict[str, Any] = {"classes": self.schema.class_names}

    def facts(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _FACTS}

    def write_partition(self) -> None:
        if self.deployed or not (self.study and self.dataset):
            return
        shards = [site.train for site in self.study.clients]
        if self.settings.mode == "centralized":
            shards = [np.arange(len(self.dataset.train.labels))]
        settings, classes, train = self.settings, self.schema.class_names, self.dataset.train
        if settings.write_shards and settings.mode != "centralized":
            owners = np.full(len(train.labels), "", object)
            for client, shard in enumerate(shards):
                owners[shard] = client
            rows = zip(row_names(train, settings), owners, strict=True)
            self.folder.write_rows("shards.csv", [(ROW, CLIENT), *rows])
        if settings.dp_epsilon:  # the counts are exact
            return
        counts = (count_labels(train.labels[shard], len(classes)) for shard in shards)
        table = [[client, *held] for client, held in enumerate(counts)]
        self.folder.write_rows("partition.csv", [["client", *classes], *table])
        if settings.mode != "centralized":
            self.analysis["sites"] = self.inputs.client_names

    def add_start(
        self, spec: ModelSpec, validation: Metrics, test: Metrics, step_sizes: StepSizes
    ) -> None:
        used = with_auto_resolved(self.settings, spec, step_sizes)
        derived = {
            name.replace("-", "_"): used.to_dict()[name]
            for name in ("learning-rate", "server-momentum")
            if self.settings.effective().get(name) == "auto" != used.to_dict()[name]
        }
        self.starts.append({"validation": validation, "test": test, **derived})

    def add_step(self, done: int, row: Metrics, seconds: float) -> None:
        self.done, self.seconds = done, seconds
        row = metrics_for_header(row, self.folder.header("metrics.csv"))
        self.folder.append_rows("metrics.csv", [*row, "seconds"], [[*row.values(), seconds]])

    def add_model(
        self,
        model: Model,
        evaluation: Evaluation,
        client: int | None,
        personal: PersonalModels | None,
    ) -> None:
        if self.study and evaluation.probabilities is not None:
            columns = prediction_columns(
                self.study,
                evaluation.rows_by_site,
                evaluation.probabilities,
                client,
                personal.probabilities if personal else {},
            )
            # A run that an earlier version began has fewer columns, and keeps them.
            header = list(columns)[: len(self.folder.header("predictions.csv")) or None]
            rows = zip(*(columns[name] for name in header), strict=True)
            self.folder.append_rows("predictions.csv", header, rows)

        self.models.append(MODEL if client is None else f"model-{client}.safetensors")
        self.folder.write(self.models[-1], model_bytes(model))
        self.scores.append(evaluation.scores)
        self.by_site |= evaluation.by_site
        self.last, self.personal = evaluation, personal
        if client is None:
            self.analysis |= evaluation.analysis

    def finish(self, model: Model, protection: Metrics) -> None:
        settings, history, digest = self.settings, self.folder.history(), hashlib.sha256()
        for name in self.models:
            digest.update((self.folder.path / name).read_bytes())
        result = {
            **self._qualified_scores(),
            **self._site_scores(),
            "left_out_columns": dict(self.inputs.left_out),
            "used": self._used_values(model.spec),
            "reads_table": bool(model.spec.columns),
            "is_multi_label": model.spec.is_multi_label,
            "deployed": self.deployed,
            **protection,
            "parameters": count_parameters(model),
            "train_seconds": self.seconds,
            **{key: int(sum(history.get(key, []))) for key in ("bytes_up", "bytes_down")},
            "failures": self.failures,
            "model_sha256": digest.hexdigest(),
            "data_sha256": self.dataset and self.dataset.sha256,
            "device": model.device.type,
            "versions": {"fedkanecoc": fedkanecoc.__version__, "python": platform.python_version()}
            | {package: version(package) for package in _PACKAGES},
        }
        if settings.mode == "local":
            result["test_by_client"] = [scores["test"] for scores in self.scores]
        self.folder.write("analysis.json", json.dumps(self.analysis).encode())
        write_run_page(self.folder, result)
        self.folder.finish(result)

    def _used_values(self, spec: ModelSpec) -> Metrics:
        """What each `auto` or 0 stood for. In local mode, the mean over the clients."""
        derived = None
        if self.starts:
            start = _mean(self.starts)
            derived = StepSizes(start.get("learning_rate", 0.0), start.get("server_momentum", 0.0))
        values = with_auto_resolved(self.settings, spec, derived).to_dict()
        if self.settings.closed_form and not derived:  # as in a resumed run of format 1
            values["learning-rate"] = values["server-momentum"] = "auto"
        values |= {"bits": spec.logits, "grid": spec.grid, "feature-count": spec.feature_count}
        values |= {"turnable": str(spec.symmetric).lower(), "filter-size": spec.filter_side}
        values |= {"backbone-size": spec.backbone.side if spec.backbone else 0}
        used = {
            name: values[name]
            for name, value in self.settings.effective().items()
            if name in _AUTOMATIC and value in ("auto", 0) and values[name] != "auto"
        }
        # The nodes' rules may have left room for straight edges only.
        return used | {"kan": spec.kan} if spec.kan != self.settings.kan else used

    def _site_scores(self) -> Metrics:
        """With all intervals, and the thresholds."""
        assert self.last
        found: Metrics = {"thresholds": self.last.thresholds}
        intervals: Metrics = {"test": self.last.intervals} if self.last.intervals else {}
        if self.settings.mode == "local" and len(self.by_site) < len(self.last.rows_by_site):
            self.by_site = {}  # as when an earlier version has trained some of the clients
        kinds = {"": self.by_site, "_personal": self.personal.by_site if self.personal else {}}
        for ending, by_site in kinds.items():
            if by_site:
                scores, own_intervals = summarise(by_site, ending)
                found |= scores
                intervals |= own_intervals
                found["test_rows_by_site"] = {name: site["rows"] for name, site in by_site.items()}

        if self.personal:
            found |= {"personal": self.personal.choice, "site_models": self.personal.files}
        elif self.settings.mode == "local":
            found["site_models"] = dict(zip(self.inputs.client_names, self.models, strict=True))
        return found | {"intervals": intervals}

    def _is_at_chance(self, measured: Metrics, counts: np.ndarray) -> bool:
        if not self.schema.is_multi_label:
            return is_at_chance(measured["balanced_accuracy"], counts)
        bounds = self.last.intervals.get("auc") if self.last else None
        return bool(bounds and bounds[0] <= 0.5)

    def _qualified_scores(self) -> Metrics:
        scores, names = _mean(self.scores), self.schema.class_names
        if len(self.starts) == len(self.scores):
            scores["start"] = _mean(self.starts)
        measured = scores.get("test_of_present_classes", scores["test"])
        assert self.last
        validation_counts, test_counts = self.last.class_counts
        seen = self.dataset.seen_in_training if self.dataset and not self.deployed else {}
        counts = independent_counts(self.dataset.test, len(names)) if self.dataset else test_counts
        return scores | {
            "at_chance": self._is_at_chance(measured, counts),
            "missing_classes": {
                "validation": missing_classes(validation_counts, names),
                "test": missing_classes(test_counts, names),
            },
            **{kind: int(rows.sum()) for kind, rows in seen.items()},
        }


def _mean(values: list[Any]) -> Any:
    """Of numbers, or key by key of what all of them have."""
    if isinstance(values[0], dict):
        shared = (key for key in values[0] if all(key in value for value in values))
        return {key: _mean([value[key] for value in values]) for key in shared}
    return None if None in values else fmean(values)
