"""What a user waits for in each interface, for a small job and a large one."""

import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.measure import COMMAND, median_step, show, timed
from fedkanecoc.data.datasets import load_dataset
from fedkanecoc.models.files import load_model
from simulations.configuration import resolve


def commands() -> None:
    show("--help", f"{timed([COMMAND, '--help'])[0]:9.2f} s")
    with tempfile.TemporaryDirectory() as folder:
        for number, arguments in enumerate(
            [
                "run",
                "run --dataset digits",
                "run --engine flower",
                "sweep table1 --epochs 1",
                "compare --dataset digits --seeds 1",
                "compare --seeds 1",
            ]
        ):
            seconds, _ = timed([COMMAND, *arguments.split(), "--out", Path(folder, str(number))])
            show(arguments, f"{seconds:9.1f} s")
        model = load_model(Path(folder, "0", "model.safetensors"))
    images = load_dataset(resolve({})).test.examples
    for count, repeats in ((1, 50), (len(images), 4), (10 * len(images), 2)):
        batch, times = np.resize(images, (count, *images.shape[1:])), []
        for _ in range(repeats):
            model.predict_proba(batch)
            times.append(time.perf_counter())
        show(
            f"predict_proba of the default model, {count:,} images", f"{median_step(times):9.4f} s"
        )
