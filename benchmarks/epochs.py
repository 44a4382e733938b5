"""Epochs and predictions against the paper's way and its stacked form, on the same cores."""

from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import partial
from itertools import count, islice, product
from multiprocessing import get_context
from statistics import mean
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.baselines import papers_way, stacked
from benchmarks.measure import CORES, REPEATS, Side, alternate, seconds_of, show_medians
from fedkanecoc.data.datasets import load_dataset
from fedkanecoc.factory import make_model, make_recipe
from fedkanecoc.hardware import standard_torch, threads
from fedkanecoc.settings import Settings
from fedkanecoc.training.groups import GroupTrainer
from simulations.configuration import resolve
from simulations.process import reuse_freed_memory

_BITS, _BATCHES, _BATCH_SIZE = 16, 187, 64
_WARM_UP = 2  # batches
_SAMPLE = 5  # batches of one bit on each core, from which the many small cells project an epoch


def paper() -> None:
    settings = paper_settings({})
    with _processes() as pool:
        papers, stacked_times, ours = alternate(
            partial(_papers_epoch, pool, settings, _BITS, _BATCHES),
            stacked_epochs(settings),
            our_epochs(settings),
        )
    show_medians("An epoch of paper-ecoc: the paper's way", papers, ours)
    show_medians("An epoch of paper-ecoc: stacked in plain torch", stacked_times, ours)


def figures() -> None:
    with _processes() as pool:
        for work, values in _cells().items():
            settings = paper_settings(values)
            baseline = partial(_papers_epoch, pool, settings, CORES, _SAMPLE)
            show_medians(work, *alternate(baseline, our_epochs(settings)))


def prediction() -> None:
    """Each side is warm, and begins with the 8-bit images in memory."""
    settings = paper_settings({})
    dataset = load_dataset(settings)
    images, networks = dataset.test.examples, [_network(settings) for _ in range(_BITS)]
    predictors = [
        partial(_predict, lambda x: torch.cat([network(x) for network in networks], dim=1)),
        partial(_predict, partial(stacked.logits_of, stacked.stack(networks))),
        make_model(settings, dataset.schema).predict_proba,
    ]
    for predict in predictors:
        predict(images[: _WARM_UP * CORES * _BATCH_SIZE])
    papers, stacked_times, ours = alternate(
        *(partial(seconds_of, predict, images) for predict in predictors)
    )
    show_medians("The test split with paper-ecoc: the paper's way", papers, ours)
    show_medians("The test split with paper-ecoc: stacked in plain torch", stacked_times, ours)


def _cells() -> dict[str, dict[str, Any]]:
    """The corners of the paper's Figures 2 and 3."""
    cells: dict[str, dict[str, Any]] = {}
    shapes = product((3, 10), (1, 3), ("5", "5,5,5"))
    for (grid, order, hidden), head in product(shapes, ("ecoc", "softmax")):
        work = f"Figure 2: grid {grid}, order {order}, hidden {hidden}, {head}"
        cells[work] = {"grid": grid, "order": order, "hidden": hidden, "head": head}
    for kan, grid in product(("fast", "faster"), (3, 10)):
        cells[f"Figure 3: {kan}, grid {grid}, ecoc"] = {"kan": kan, "grid": grid}
    return cells


def our_epochs(settings: Settings) -> Side:
    dataset = load_dataset(settings)
    model, train = make_model(settings, dataset.schema).to(settings.device), dataset.train
    recipe, numbers = make_recipe(settings, model.spec), count(1)
    with standard_torch():
        few = slice(_WARM_UP * _BATCH_SIZE)
        GroupTrainer(model, train.examples[few], train.labels[few], recipe, CORES).epoch(1, 1, 0)
        trainer = GroupTrainer(model, train.examples, train.labels, recipe, CORES)

    @standard_torch()
    def epoch() -> None:
        trainer.epoch(next(numbers), REPEATS, seed=0)

    return partial(seconds_of, epoch)


def stacked_epochs(settings: Settings) -> Side:
    """In this process, where torch has all cores as threads."""
    dataset = load_dataset(settings)
    codebook = torch.tensor(make_model(settings, dataset.schema).spec.codebook)
    inputs = _on_grid(torch.tensor(dataset.train.examples, device=settings.device))
    targets = (codebook[torch.tensor(dataset.train.labels)] > 0).to(inputs)
    module = stacked.stack([_network(settings) for _ in range(_BITS)]).to(settings.device)
    optimizer = torch.optim.Adam(module.parameters(), 1e-3, fused=True)
    few = slice(_WARM_UP * _BATCH_SIZE)
    stacked.train_epoch(module, optimizer, inputs[few], targets[few])
    return partial(seconds_of, stacked.train_epoch, module, optimizer, inputs, targets)


def _papers_epoch(pool: Executor, settings: Settings, bits: int, batches: int) -> float:
    """From so many bits and batches. The bits get a process per core, and a vanilla KAN gets all
    cores as threads."""
    if settings.head == "softmax":
        return pool.submit(_network_epoch, settings, batches, CORES).result()
    each = pool.map(_network_epoch, [settings] * bits, [batches] * bits)
    return mean(each) * _BITS / min(CORES, _BITS)


def _network_epoch(settings: Settings, batches: int, cores: int = 1) -> float:
    """The seconds of one network's epoch, from so many of its batches."""
    torch.set_num_threads(cores)
    network, loader = _network(settings), papers_way.bloodmnist_batches(settings.data_dir)
    optimizer = torch.optim.Adam(network.parameters(), 1e-3)
    column = torch.tensor([1, -1] * 4) if settings.head == "ecoc" else None
    papers_way.train_epoch(network, optimizer, islice(loader, _WARM_UP), column)
    timed_batches = islice(loader, batches)
    seconds = seconds_of(papers_way.train_epoch, network, optimizer, timed_batches, column)
    return seconds * _BATCHES / batches


def _predict(logits_of: Callable[[Tensor], Tensor], images: np.ndarray) -> Tensor:
    """A batch on each core at a time. Larger batches would not fit in the CPU's cache."""

    @torch.inference_mode()
    def of_batch(batch: Tensor) -> Tensor:
        return logits_of(_on_grid(batch))

    with standard_torch(), threads(CORES) as pool:
        return torch.cat(list(pool.map(of_batch, torch.tensor(images).split(_BATCH_SIZE))))


def _on_grid(images: Tensor) -> Tensor:
    return images.flatten(1) / 127.5 - 1


def paper_settings(values: dict[str, Any]) -> Settings:
    return resolve({"preset": "paper-ecoc", "device": "cpu"} | values)


def _network(settings: Settings) -> nn.Sequential:
    widths = [28 * 28 * 3, *settings.hidden_widths, 1 if settings.head == "ecoc" else 8]
    return papers_way.make_network(widths, settings.grid, settings.order, settings.kan)


def _processes() -> Executor:
    """They keep freed memory, or page faults would slow the baseline by up to a half, at random."""
    return ProcessPoolExecutor(CORES, get_context("spawn"), initializer=reuse_freed_memory)
