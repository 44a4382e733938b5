"""`python -m benchmarks.epoch`: an epoch of `paper-ecoc` against the paper's way, same cores."""

import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from multiprocessing import get_context

import torch

from benchmarks.papers_way import bloodmnist_batches, make_network, train_epoch
from fedkanecoc.data.datasets import load_dataset
from fedkanecoc.factory import make_model, make_recipe, make_spec
from fedkanecoc.hardware import one_thread_per_operation
from fedkanecoc.settings import Settings
from fedkanecoc.training.centralized import train_epochs
from simulations.configuration import resolve
from simulations.resources import usable_cores

_EPOCHS = 10


def product_seconds(settings: Settings, cores: int) -> float:
    """The median epoch."""
    dataset = load_dataset(settings)
    model = make_model(settings, dataset)
    recipe = make_recipe(settings, model.spec)
    images, labels = dataset.train.images, dataset.train.labels
    seconds = []
    with one_thread_per_operation():
        started = time.perf_counter()
        for _ in train_epochs(model, images, labels, recipe, epochs=_EPOCHS, seed=0, workers=cores):
            seconds.append(time.perf_counter() - started)
            started = time.perf_counter()
    return statistics.median(seconds)


def baseline_seconds(settings: Settings, cores: int) -> float:
    """One whole epoch of every bit, with the bits spread over a process per core.

    Starting the processes and loading the data are not counted.
    """
    columns = torch.tensor(make_spec(settings, load_dataset(settings)).codebook).T.tolist()
    with ProcessPoolExecutor(cores, get_context("spawn")) as pool:
        seconds = sum(pool.map(_one_bit_seconds, repeat(settings), columns))
    return seconds / min(cores, len(columns))


def _one_bit_seconds(settings: Settings, column: list[int]) -> float:
    torch.set_num_threads(1)
    batches = bloodmnist_batches(settings.data_dir)
    network = make_network([28 * 28 * 3, *settings.hidden_widths, 1], settings.grid, settings.order)
    optimizer = torch.optim.Adam(network.parameters(), settings.learning_rate)
    started = time.perf_counter()
    train_epoch(network, optimizer, batches, torch.tensor(column))
    return time.perf_counter() - started


def main() -> None:
    settings = resolve({"preset": "paper-ecoc", "device": "cpu"})
    cores = usable_cores(settings)
    baseline = baseline_seconds(settings, cores)
    print(f"Seconds per epoch of paper-ecoc on {cores} cores")
    print(f"{'the way of the paper':24}{baseline:8.2f}")
    seconds = product_seconds(settings, cores)
    print(f"{'fedkanecoc':24}{seconds:8.2f}{baseline / seconds:8.1f}x")


if __name__ == "__main__":
    main()
