"""One run, on any engine: settings -> data -> shards -> training -> run folder."""

import json
import platform
import time
from contextlib import ExitStack
from dataclasses import asdict
from importlib.metadata import version

import numpy as np

import fedkanecoc
from fedkanecoc.data.datasets import Dataset, load_dataset
from fedkanecoc.data.partition import make_shards
from fedkanecoc.factory import count_parameters, make_model
from fedkanecoc.hardware import one_thread_per_operation, pick_device
from fedkanecoc.settings import Settings
from simulations import modes
from simulations.modes import Federation
from simulations.outcome import Outcome, mean_scores
from simulations.reports.progress import Reporter
from simulations.reports.run_page import write_run_page
from simulations.reports.tensorboard import check_tensorboard, tensorboard_log
from simulations.run_folder import MODEL, RunFolder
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
    if settings.tensorboard:
        check_tensorboard()
    dataset = load_dataset(settings)
    if settings.data not in ("digits", "medmnist"):
        reporter.note(_in_words(dataset))
    labels = dataset.train.labels
    shards = (
        [np.arange(len(labels))]
        if settings.mode == "centralized"
        else make_shards(dataset.train, settings)
    )
    failures: list[Failure] = []

    def on_failure(failure: Failure) -> None:
        failures.append(failure)
        reporter.note(str(failure))

    with one_thread_per_operation(), ExitStack() as stack:
        model = make_model(settings, dataset.schema).to(device)
        match settings.mode:
            case "federated":
                steps = modes.federated(model, settings, federation, on_failure)
            case "centralized":
                steps = modes.centralized(model, settings, dataset.train)
            case "local":
                steps = modes.local(model, settings, dataset.train, shards)
        folder.claim(settings)
        _write_partition(folder, dataset, shards)

        log = stack.enter_context(tensorboard_log(folder.path)) if settings.tensorboard else None
        finished, history = Outcome(folder, dataset), []
        analysis: dict[str, object] = {"classes": dataset.schema.class_names}
        if settings.partition == "natural" and settings.mode != "centralized":
            analysis["sites"] = dataset.site_names
        reporter.step(steps.unit, 0, len(steps.numbers), None)
        started = time.perf_counter()
        for number, (model, training) in zip(steps.numbers, steps.progress, strict=True):
            scores = finished.validate(model)
            row = {
                steps.unit: number,
                **scores,
                **training,
                "seconds": round(time.perf_counter() - started, 3),
            }
            history.append(row)
            if log:
                log(row)
            folder.append_rows("metrics.csv", row, [list(row.values())])
            reporter.step(steps.unit, len(history), len(steps.numbers), scores["balanced_accuracy"])
            if settings.mode == "local":
                finished.add(model, f"model-{number}.safetensors", client=number)
        if settings.mode != "local":
            analysis |= finished.add(model, MODEL)

    result = {
        "test": mean_scores(finished.test),
        "validation": mean_scores(finished.validation),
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
    folder.write("analysis.json", json.dumps(analysis).encode())
    write_run_page(folder, result)
    folder.finish(result)


def _in_words(dataset: Dataset) -> str:
    """So that a misread file shows at once."""
    schema, splits = dataset.schema, (dataset.train, dataset.val, dataset.test)
    text = "Read {:,} training, {:,} validation and {:,} test rows".format(
        *(len(s.labels) for s in splits)
    )
    if not schema.columns:
        text += f" of {' x '.join(map(str, schema.shape))}"
    for kind, names in [
        ("classes", schema.class_names),
        ("sites", dataset.site_names),
        ("columns", schema.columns),
    ]:
        more = ", ..." * (len(names) > 12)
        text += f"; {len(names)} {kind} ({', '.join(names[:12])}{more})" * bool(names)
    return f"{text}."


def _write_partition(folder: RunFolder, dataset: Dataset, shards: list[np.ndarray]) -> None:
    classes = dataset.schema.class_names
    counts = (np.bincount(dataset.train.labels[shard], minlength=len(classes)) for shard in shards)
    rows = ([client, *held] for client, held in enumerate(counts))
    folder.append_rows("partition.csv", ["client", *classes], rows)
