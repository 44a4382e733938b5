"""Epochs and predictions against the paper's way, on the same cores."""

import time
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import cache
from itertools import islice, product
from multiprocessing import get_context
from typing import Any

import torch

from benchmarks.baselines.papers_way import bloodmnist_batches, make_network, train_epoch
from benchmarks.measure import median_step, show, show_ratio
from fedkanecoc.data.datasets import load_dataset
from fedkanecoc.factory import make_model, make_recipe
from fedkanecoc.hardware import standard_torch
from fedkanecoc.settings import Settings
from fedkanecoc.training.groups import GroupTrainer
from simulations.configuration import resolve
from simulations.process import reuse_freed_memory
from simulations.resources import usable_cores

_BITS, _BATCHES = 16, 187
_SAMPLE = 20  # batches of one bit, from which the many small cells project an epoch
_CORES = usable_cores(resolve({}))


def paper() -> None:
    _compare("Epoch of paper-ecoc", {}, whole=True)


def figures() -> None:
    for grid, order, hidden in product((3, 5, 10), (1, 2, 3), ("5", "5,5", "5,5,5")):
        for head in ("ecoc", "softmax"):
            cell = {"grid": grid, "order": order, "hidden": hidden, "head": head}
            _compare(f"Figure 2: grid {grid}, order {order}, hidden {hidden}, {head}", cell)
    for kan, grid in product(("fast", "faster"), (3, 5, 10)):
        _compare(f"Figure 3: {kan}, grid {grid}, ecoc", {"kan": kan, "grid": grid})


def prediction() -> None:
    reuse_freed_memory()
    settings = _settings({})
    dataset = load_dataset(settings)
    networks = [_network(settings) for _ in range(_BITS)]
    started = time.perf_counter()
    with torch.no_grad():
        for images, _ in bloodmnist_batches(settings.data_dir, split="test"):
            torch.cat([network(images.flatten(1)) for network in networks], dim=1)
    baseline, model, times = time.perf_counter() - started, make_model(settings, dataset.schema), []
    for _ in range(5):
        model.predict_proba(dataset.test.examples)
        times.append(time.perf_counter())
    show_ratio("Predicting the test split with paper-ecoc", baseline, median_step(times))


def gpu() -> None:
    """The paper trains one bit after another. A process per core is the most that it could do."""
    if not torch.cuda.is_available():
        show("Epoch of paper-ecoc on a GPU", "not measured: torch sees no GPU")
        return
    settings = _settings({"device": "cuda"})
    in_turn = sum(_baseline_seconds(settings, _BATCHES) for _ in range(_BITS))
    show_ratio("Epoch of paper-ecoc on a GPU", in_turn, _product_seconds(settings, epochs=20))
    _compare(f"The same, with the baseline in {_CORES} processes", {"device": "cuda"}, whole=True)


def _compare(work: str, values: dict[str, Any], whole: bool = False) -> None:
    """The baseline gets a process per core for the bits, or all cores for its one network."""
    settings, bits = _settings(values), _BITS if whole else _CORES
    if settings.head == "softmax":
        baseline = _baseline_seconds(settings, _SAMPLE, _CORES)
    else:
        each = _pool().map(
            _baseline_seconds, [settings] * bits, [_BATCHES if whole else _SAMPLE] * bits
        )
        baseline = sum(each) / bits * _BITS / min(_CORES, _BITS)
    show_ratio(work, baseline, _product_seconds(settings, epochs=10 if whole else 3))


def _product_seconds(settings: Settings, epochs: int) -> float:
    dataset = load_dataset(settings)
    model, train = make_model(settings, dataset.schema).to(settings.device), dataset.train
    recipe = make_recipe(settings, model.spec)
    with standard_torch():
        trainer = GroupTrainer(model, train.examples, train.labels, recipe, _CORES)
        losses = (trainer.epoch(number, epochs, seed=0) for number in range(1, epochs + 1))
        return median_step(time.perf_counter() for _ in losses)


def _baseline_seconds(settings: Settings, count: int, threads: int = 1) -> float:
    """An epoch of one network, from `count` batches after two to warm up."""
    reuse_freed_memory()  # or page faults would slow the baseline by up to a half, at random
    torch.set_num_threads(threads)
    device = settings.device
    network, batches = _network(settings).to(device), _batches(settings.data_dir)
    optimizer = torch.optim.Adam(network.parameters(), 1e-3)
    column = torch.tensor([1, -1] * 4, device=device) if settings.head == "ecoc" else None
    for length in (2, count):
        started = time.perf_counter()
        moved = ((x.to(device), y.to(device)) for x, y in islice(batches, length))
        train_epoch(network, optimizer, moved, column)
        next(network.parameters()).cpu()  # waits for a GPU
    return (time.perf_counter() - started) * _BATCHES / count


def _settings(values: dict[str, Any]) -> Settings:
    return resolve({"preset": "paper-ecoc", "device": "cpu"} | values)


def _network(settings: Settings) -> torch.nn.Module:
    widths = [28 * 28 * 3, *settings.hidden_widths, 1 if settings.head == "ecoc" else 8]
    return make_network(widths, settings.grid, settings.order, settings.kan)


_batches = cache(bloodmnist_batches)


@cache
def _pool() -> Executor:
    return ProcessPoolExecutor(_CORES, get_context("spawn"))
