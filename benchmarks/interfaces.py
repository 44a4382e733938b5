"""What a user waits for in each interface, for a small job and a large one."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.datasets import make_classification

from benchmarks.measure import COMMAND, median_step, show, timed
from fedkanecoc.data.datasets import load_dataset
from fedkanecoc.estimator import ECOCKANClassifier
from fedkanecoc.models.files import load_model
from simulations.api import simulate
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


def usage() -> None:
    """On a run of the default, with photographs made by enlarging test images."""
    dataset = load_dataset(resolve({}))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        timed([COMMAND, "run", "--out", model := folder / "run"])
        for row, image in enumerate(dataset.train.examples[:4000]):
            (own := folder / "photos" / str(dataset.train.labels[row])).mkdir(0o700, True, True)
            Image.fromarray(image).resize((360, 363)).save(photo := own / f"{row}.jpg")
        for rows in (20_000, 200_000):
            X, y = make_classification(rows, 50, n_informative=20, n_classes=4, random_state=0)
            pd.DataFrame(X).assign(label=y).to_csv(folder / f"{rows}.csv", index=False)
            started = time.perf_counter()
            ECOCKANClassifier(n_jobs=-1).fit(X, y).predict(X)
            show(
                f"ECOCKANClassifier, {rows:,} rows x 50", f"{time.perf_counter() - started:9.1f} s"
            )
        jobs = {
            "predict, 1 photograph": ["predict", model, photo],
            "predict, 4,000 photographs": ["predict", model, folder / "photos"],
            "evaluate": ["evaluate", model],
            "explain": ["explain", model, photo],
            "report": ["report", model],
        } | {
            f"run --dataset {data}": [
                "run",
                "--dataset",
                folder / data,
                "--out",
                folder / f"of-{data}",
            ]
            for data in ("photos", "20000.csv", "200000.csv")
        }
        for work, arguments in jobs.items():
            seconds, gigabytes = timed([COMMAND, *arguments], memory=True)
            show(work, f"{seconds:9.1f} s, {gigabytes:.2f} GB")
        started = time.perf_counter()
        simulate(out=folder / "again", quiet=True)
        show("simulate(), once imported", f"{time.perf_counter() - started:9.1f} s")
