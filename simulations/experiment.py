"""One run, on any engine: settings -> data -> shards -> training -> run folder."""

import hashlib
import platform
import time
from dataclasses import asdict
from importlib.metadata import version
from statistics import fmean

import numpy as np

import fedkanecoc
from fedkanecoc.data.datasets import Dataset, load_dataset
from fedkanecoc.data.partition import make_shards
from fedkanecoc.errors import RunError
from fedkanecoc.factory import count_parameters, make_model
from fedkanecoc.fitting.shard import Shard
from fedkanecoc.hardware import one_thread_per_operation, pick_device
from fedkanecoc.metrics import score
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.models.files import model_bytes
from fedkanecoc.settings import Settings
from simulations import modes
from simulations.modes import Federation, Row
from simulations.reports.page import run_page
from simulations.reports.progress import Reporter
from simulations.run_folder import RunFolder
from strategies.quorum import Failure

_PACKAGES = ("torch", "numpy", "numba", "flwr", "scikit-learn", "medmnist")


def run_experiment(
    settings: Settings, folder: RunFolder, federation: Federation, reporter: Reporter
) -> None:
    """Everything that can be refused is refused before the folder is made."""
    # On a cluster the GPUs may all be on other nodes.
    device = pick_device(
        "auto" if settings.ray_address and settings.device == "cuda" else settings.device
    )
    dataset = load_dataset(settings)
    labels = dataset.train.labels
    shards = (
        [np.arange(len(labels))]
        if settings.mode == "centralized"
        else make_shards(labels, settings)
    )
    failures: list[Failure] = []

    def on_failure(failure: Failure) -> None:
        failures.append(failure)
        reporter.note(str(failure))

    with one_thread_per_operation():
        model = make_model(settings, dataset).to(device)
        match settings.mode:
            case "federated":
                steps = modes.federated(model, settings, federation, on_failure)
            case "centralized":
                steps = modes.centralized(model, settings, dataset.train)
            case "local":
                steps = modes.local(model, settings, dataset.train, shards)
        folder.claim(settings)
        _write_partition(folder, dataset, shards)

        finished, history = _FinishedModels(folder, dataset), []
        reporter.step(steps.unit, 0, len(steps.numbers), None)
        started = time.perf_counter()
        for number, (model, training) in zip(steps.numbers, steps.progress, strict=True):
            scores = score(dataset.val.labels, _probabilities(model, finished.val))
            row = {
                steps.unit: number,
                **scores,
                **training,
                "seconds": round(time.perf_counter() - started, 3),
            }
            history.append(row)
            folder.append_rows("metrics.csv", row, [list(row.values())])
            reporter.step(steps.unit, len(history), len(steps.numbers), scores["balanced_accuracy"])
            if settings.mode == "local":
                finished.add(model, f"model-{number}.safetensors", client=number)
        if settings.mode != "local":
            finished.add(model, "model.safetensors")

    result = {
        "test": _mean(finished.test),
        "validation": _mean(finished.validation),
        "parameters": count_parameters(model),
        "train_seconds": history[-1]["seconds"],
        "bytes_up": sum(row.get("bytes_up", 0) for row in history),
        "bytes_down": sum(row.get("bytes_down", 0) for row in history),
        "failures": [asdict(failure) for failure in failures],
        "model_sha256": finished.digest.hexdigest(),
        "data_sha256": dataset.sha256,
        "device": device.type,
        "versions": {"fedkanecoc": fedkanecoc.__version__, "python": platform.python_version()}
        | {package: version(package) for package in _PACKAGES},
    }
    if settings.mode == "local":
        result["test_by_client"] = finished.test
    folder.write("report.html", run_page(folder, settings, result).encode())
    folder.finish(result)


class _FinishedModels:
    """Scores and stores the run's model, or in local mode each client's."""

    def __init__(self, folder: RunFolder, dataset: Dataset) -> None:
        self.folder, self.digest = folder, hashlib.sha256()
        self.val, self.held_out = (Shard(s.images, s.labels) for s in (dataset.val, dataset.test))
        self.test: list[Row] = []
        self.validation: list[Row] = []

    def add(self, model: Classifier, file_name: str, **columns: int) -> None:
        val, test = self.val, self.held_out
        probabilities = _probabilities(model, test)
        self.test.append(score(test.labels, probabilities))
        self.validation.append(score(val.labels, _probabilities(model, val)))
        pairs = zip(test.labels, probabilities.argmax(axis=1), strict=True)
        rows = ([index, *pair, *columns.values()] for index, pair in enumerate(pairs))
        self.folder.append_rows("predictions.csv", ["index", "label", "predicted", *columns], rows)
        stored = model_bytes(model)
        self.folder.write(file_name, stored)
        self.digest.update(stored)


def _write_partition(folder: RunFolder, dataset: Dataset, shards: list[np.ndarray]) -> None:
    classes = dataset.class_names
    counts = (np.bincount(dataset.train.labels[shard], minlength=len(classes)) for shard in shards)
    rows = ([client, *held] for client, held in enumerate(counts))
    folder.append_rows("partition.csv", ["client", *classes], rows)


def _probabilities(model: Classifier, split: Shard) -> np.ndarray:
    logits = model.bank_logits(split.inputs(model))
    if not np.isfinite(logits).all():
        raise RunError(
            "Training diverged: the model's outputs are not finite. Lower learning-rate."
        )
    return model.head.probabilities(logits)


def _mean(scores: list[Row]) -> Row:
    return {
        key: None if first is None else fmean(row[key] for row in scores)
        for key, first in scores[0].items()
    }
