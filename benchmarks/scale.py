"""How time and memory grow with cores, clients, rows and pixels."""

import os
import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.measure import CORES, Run, Unavailable, alternate, run, show, show_medians
from simulations.configuration import resolve


def cores() -> None:
    if CORES < 2 or not shutil.which("taskset"):
        raise Unavailable("it needs two cores and taskset")
    first, second, *_ = sorted(os.sched_getaffinity(0))

    def train_seconds(mask: str) -> float:
        return run("", prefix=["taskset", "-c", mask]).train_seconds

    sides = (partial(train_seconds, mask) for mask in (f"{first}", f"{first},{second}"))
    show_medians("Training the default, one core against two", *alternate(*sides))


def oneshot() -> None:
    _show("10,000 clients, oneshot", run("--clients 10000 --strategy oneshot", memory=True))


def clients() -> None:
    for engine in ("inprocess", "flower"):
        for preset in ("", "paper-fedavg"):
            ours = run(f"{preset} --clients 1000 --rounds 2 --engine {engine}", memory=True)
            _show(f"1,000 clients, 2 rounds, {preset or 'default'}, {engine}", ours)


def rows() -> None:
    """On copies of the training images with a little noise, and on enlarged ones."""
    data = dict(np.load(Path(resolve({}).data_dir, "bloodmnist.npz")))
    many = np.tile(data["train_images"], (10, 1, 1, 1))
    many ^= np.random.default_rng(0).integers(4, size=many.shape, dtype=np.uint8)
    labels, pixels = np.tile(data["train_labels"], (10, 1)), np.arange(64) * 28 // 64
    larger = {k: v[:, pixels][:, :, pixels] for k, v in data.items() if k.endswith("images")}
    with tempfile.TemporaryDirectory() as folder:
        np.savez(
            Path(folder, "bloodmnist"), **data | {"train_images": many, "train_labels": labels}
        )
        np.savez(Path(folder, "bloodmnist_64"), **data | larger)
        for preset in ("", "paper-fedavg --rounds 3", "paper-ecoc --epochs 3"):
            name = preset or "default"
            _show(name, run(preset, memory=True))
            _show(
                f"{name}, 10 times the rows (+0.25 GB)",
                run(preset, "--data-dir", folder, memory=True),
            )
        _show("default, 64 x 64", run("--image-size 64 --data-dir", folder, memory=True))


def _show(work: str, ours: Run) -> None:
    show(
        work, f"{ours.seconds:9.1f} s, {ours.train_seconds:.1f} s training, {ours.gigabytes:.2f} GB"
    )
