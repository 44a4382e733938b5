"""What a run has found so far, and the files that it becomes."""

import hashlib
import io
import json
import platform
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from statistics import fmean
from typing import Any

import numpy as np

import fedkanecoc
from fedkanecoc.data.datasets import Dataset
from fedkanecoc.data.splits import independent_counts
from fedkanecoc.factory import count_parameters
from fedkanecoc.inspection.qualifications import is_at_chance, missing_classes
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.models.files import model_bytes
from fedkanecoc.privacy.budget import epsilon_of
from fedkanecoc.schema import Schema
from fedkanecoc.settings import Settings
from simulations.judges import Judgement
from simulations.modes import Row
from simulations.reports.run_page import write_run_page
from simulations.run_folder import MODEL, RunFolder
from simulations.spreadsheet import write_rows

_PACKAGES = ("torch", "numpy", "numba", "flwr", "scikit-learn", "medmnist")
_FACTS = ("done", "seconds", "failures", "models", "starts", "scores")


@dataclass
class Results:
    folder: RunFolder
    settings: Settings
    schema: Schema
    dataset: Dataset | None  # if the server holds one
    left_out: Mapping[str, str]  # columns, each with the reason
    deployed: bool
    # What a checkpoint keeps. Local mode has a model per client, and the others one.
    done: int = 0
    seconds: float = 0
    failures: list[Row] = field(default_factory=list)
    models: list[str] = field(default_factory=list)
    starts: list[Row] = field(default_factory=list)  # the closed forms, before any step
    scores: list[Row] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.analysis: dict[str, Any] = {"classes": self.schema.class_names}
        self.validation_counts = self.test_counts = np.zeros(0)  # rows by class, once scored

    def facts(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _FACTS}

    def write_partition(self, shards: list[np.ndarray]) -> None:
        if self.settings.dp_epsilon or not (self.dataset and shards):  # the counts are exact
            return
        classes, labels, text = self.schema.class_names, self.dataset.train.labels, io.StringIO()
        counts = (np.bincount(labels[shard], minlength=len(classes)) for shard in shards)
        write_rows(text, [["client", *classes], *([n, *held] for n, held in enumerate(counts))])
        self.folder.write("partition.csv", text.getvalue().encode(errors="replace"))
        if self.settings.partition == "natural" and self.settings.mode != "centralized":
            self.analysis["sites"] = self.dataset.site_names

    def add_start(self, validation: Row, test: Row, settings: Settings) -> None:
        """`settings` have the step sizes that were derived from it."""
        sizes = {name: getattr(settings, name) for name in ("learning_rate", "server_momentum")}
        derived = {
            name: size for name, size in sizes.items() if size != getattr(self.settings, name)
        }
        if settings.why_unused("server-momentum"):
            derived.pop("server_momentum", None)
        self.starts.append({"validation": validation, "test": test, **derived})

    def add_step(self, row: Row, seconds: float) -> None:
        self.done, self.seconds = self.done + 1, seconds
        self.folder.append_rows("metrics.csv", [*row, "seconds"], [[*row.values(), seconds]])

    def add_model(self, model: Classifier, judgement: Judgement, client: int | None) -> None:
        whose = {} if client is None else {"client": client}
        if judgement.predictions:
            rows = ([n, *pair, *whose.values()] for n, pair in enumerate(judgement.predictions))
            self.folder.append_rows(
                "predictions.csv", ["index", "label", "predicted", *whose], rows
            )
        self.models.append(f"model-{client}.safetensors" if whose else MODEL)
        self.folder.write(self.models[-1], model_bytes(model))
        self.scores.append(judgement.scores)
        self.test_counts = np.sum(judgement.analysis["confusion"], axis=1)
        self.validation_counts = judgement.validation_counts
        if not whose:
            self.analysis |= judgement.analysis

    def finish(self, model: Classifier, privacy_cost: float) -> None:
        settings, history, digest = self.settings, self.folder.history(), hashlib.sha256()
        for name in self.models:
            digest.update((self.folder.path / name).read_bytes())
        result = {
            **self._qualified_scores(),
            "left_out_columns": dict(self.left_out),
            "deployed": self.deployed,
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
        if settings.dp_epsilon:
            spent = epsilon_of(privacy_cost, settings.dp_delta)
            result["privacy"] = {"epsilon": spent, "delta": settings.dp_delta}
        self.folder.write("analysis.json", json.dumps(self.analysis).encode())
        write_run_page(self.folder, result)
        self.folder.finish(result)

    def _qualified_scores(self) -> Row:
        scores, names = _mean(self.scores), self.schema.class_names
        if len(self.starts) == len(self.scores):
            scores["start"] = _mean(self.starts)
        measured = scores.get("test_of_present_classes", scores["test"])
        seen = self.dataset.seen_in_training if self.dataset and not self.deployed else {}
        counts = (
            independent_counts(self.dataset.test, len(names)) if self.dataset else self.test_counts
        )
        return scores | {
            "at_chance": is_at_chance(measured["balanced_accuracy"], counts),
            "missing_classes": {
                "validation": missing_classes(self.validation_counts, names),
                "test": missing_classes(self.test_counts, names),
            },
            **{kind: int(rows.sum()) for kind, rows in seen.items()},
        }


def _mean(values: list[Any]) -> Any:
    """Of numbers, or key by key of what all of them have."""
    if isinstance(values[0], dict):
        shared = (key for key in values[0] if all(key in value for value in values))
        return {key: _mean([value[key] for value in values]) for key in shared}
    return None if None in values else fmean(values)
