"""One run, on any engine: settings -> data -> shards -> rounds or epochs -> run folder."""

import hashlib
import json
import platform
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from importlib.metadata import version
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch
from flwr.app import ArrayRecord, ConfigRecord
from flwr.serverapp import Grid

import fedkanecoc
from fedkanecoc import messages as keys
from fedkanecoc.data.datasets import Dataset, Split, load_dataset
from fedkanecoc.data.partition import make_shards
from fedkanecoc.errors import RunError
from fedkanecoc.factory import count_parameters, make_model, make_recipe
from fedkanecoc.hardware import one_thread_per_operation, pick_device, pick_precision
from fedkanecoc.metrics import score
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.models.files import model_bytes
from fedkanecoc.settings import Settings
from fedkanecoc.training.centralized import train_epochs
from simulations.reports.page import run_page
from simulations.reports.progress import Reporter
from simulations.resources import usable_cores
from simulations.run_folder import RunFolder
from strategies.fedavg import Failure, PerBitFedAvg
from strategies.updates import to_weights

Row = dict[str, Any]

_BYTES_IN_FLIGHT = 2**28
_PACKAGES = ("torch", "numpy", "numba", "flwr", "scikit-learn", "medmnist")


class Federation(NamedTuple):
    grid: Grid
    nodes: list[int]  # the node id of each client


def run_experiment(
    settings: Settings, folder: RunFolder, federation: Federation, reporter: Reporter
) -> None:
    """Everything that can be refused is refused before the folder is made."""
    device = pick_device(settings.device)
    dataset = load_dataset(settings)
    labels, classes = dataset.train.labels, dataset.class_names
    federated = settings.mode == "federated"
    shards = make_shards(labels, settings) if federated else [np.arange(len(labels))]
    failures: list[Failure] = []

    def on_failure(failure: Failure) -> None:
        failures.append(failure)
        reporter.note(str(failure))

    with one_thread_per_operation():
        model = make_model(settings, dataset).to(device)
        folder.claim(settings)
        counts = (np.bincount(labels[shard], minlength=len(classes)) for shard in shards)
        rows = ([client, *held] for client, held in enumerate(counts))
        folder.append_rows("partition.csv", ["client", *classes], rows)
        if federated:
            steps = _federated(model, settings, federation, on_failure)
        else:
            steps = _centralized(model, settings, dataset)
        precision = pick_precision(settings.precision, device)
        history = _follow(
            steps,
            lambda: _probabilities(model, dataset.val, precision),
            dataset,
            settings,
            folder,
            reporter,
        )
        probabilities = _probabilities(model, dataset.test)
        validation = score(dataset.val.labels, _probabilities(model, dataset.val))

    predictions = zip(count(), dataset.test.labels, probabilities.argmax(axis=1))
    folder.append_rows("predictions.csv", ["index", "label", "predicted"], predictions)
    stored = model_bytes(model)
    folder.write("model.safetensors", stored)
    result = {
        "test": score(dataset.test.labels, probabilities),
        "validation": validation,
        "parameters": count_parameters(model),
        "train_seconds": history[-1]["seconds"],
        "bytes_up": sum(row.get("bytes_up", 0) for row in history),
        "bytes_down": sum(row.get("bytes_down", 0) for row in history),
        "failures": [asdict(failure) for failure in failures],
        "model_sha256": hashlib.sha256(stored).hexdigest(),
        "data_sha256": dataset.sha256,
        "device": device.type,
        "precision": str(precision).removeprefix("torch."),
        "versions": {"fedkanecoc": fedkanecoc.__version__, "python": platform.python_version()}
        | {package: version(package) for package in _PACKAGES},
    }
    folder.write("report.html", run_page(folder, settings, result).encode())
    folder.finish(result)


def _federated(
    model: Classifier,
    settings: Settings,
    federation: Federation,
    on_failure: Callable[[Failure], None],
) -> Iterator[Row]:
    strategy = PerBitFedAvg(
        model.spec,
        federation.nodes,
        participation=settings.participation,
        quorum=settings.quorum,
        momentum=settings.server_momentum,
        seed=settings.seed,
        on_failure=on_failure,
    )
    start = ArrayRecord(torch_state_dict=model.state_dict())
    rounds = strategy.rounds(
        federation.grid,
        start,
        ConfigRecord({keys.SETTINGS: json.dumps(settings.to_dict())}),
        count=settings.rounds,
        window=max(2 * usable_cores(settings), min(_BYTES_IN_FLIGHT // start.count_bytes(), 64)),
        timeout=settings.timeout,
    )
    for arrays, metrics in rounds:
        model.load_state_dict(to_weights(arrays))
        yield dict(metrics)


def _centralized(model: Classifier, settings: Settings, dataset: Dataset) -> Iterator[Row]:
    losses = train_epochs(
        model,
        dataset.train.images,
        dataset.train.labels,
        make_recipe(settings, dataset),
        epochs=settings.epochs,
        seed=settings.seed,
        workers=usable_cores(settings),
    )
    return ({"train_loss": loss} for loss in losses)


def _follow(
    steps: Iterator[Row],
    validate: Callable[[], np.ndarray],
    dataset: Dataset,
    settings: Settings,
    folder: RunFolder,
    reporter: Reporter,
) -> list[Row]:
    """Train to the end, scoring and recording each round or epoch."""
    federated = settings.mode == "federated"
    unit, total = ("round", settings.rounds) if federated else ("epoch", settings.epochs)
    history: list[Row] = []
    reporter.step(unit, 0, total, None)
    started = time.perf_counter()
    for step, training in enumerate(steps, start=1):
        scores = score(dataset.val.labels, validate())
        row = {unit: step, **scores, **training, "seconds": round(time.perf_counter() - started, 3)}
        history.append(row)
        folder.append_rows("metrics.csv", row, [list(row.values())])
        reporter.step(unit, step, total, scores["balanced_accuracy"])
    return history


def _probabilities(
    model: Classifier, split: Split, precision: torch.dtype | None = None
) -> np.ndarray:
    logits = model.logits(split.images, precision)
    if not np.isfinite(logits).all():
        raise RunError(
            "Training diverged: the model's outputs are not finite. Lower learning-rate."
        )
    return model.head.probabilities(logits)
