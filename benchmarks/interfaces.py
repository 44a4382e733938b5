"""What a user waits for in each interface, for a small job and a large one. Single runs."""

import shlex
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.datasets import make_classification

from benchmarks.measure import COMMAND, REPEATS, seconds_of, show, timed
from fedkanecoc.data.datasets import load_dataset
from fedkanecoc.estimator import ECOCKANClassifier
from simulations.api import Run, simulate
from simulations.configuration import resolve

_DATASETS = ("digits", "bloodmnist")
_TABLE_ROWS = (2_000, 200_000)
_PHOTOGRAPHS, _SITES = 4000, 4


def commands() -> None:
    with _in_scratch_folder():
        _time("--help")
        _time("node-key --state node")
        _time("run --engine flower")
        _time("sweep table1 --epochs 1")
        for dataset in _DATASETS:
            _time(f"compare --seeds 1 --dataset {dataset}")


def options() -> None:
    features = ("", "--secure-aggregation true", "--dp-epsilon 1", "--personalize", "--model mlp")
    with _in_scratch_folder():
        for feature in features:
            for dataset in _DATASETS:
                _time(f"run --dataset {dataset} {feature}")


def tables() -> None:
    """With 50 columns and four sites. Each validation is several runs, so its table is smaller."""
    with _in_scratch_folder():
        for rows in _TABLE_ROWS:
            _time(f"run --dataset {_write_table(rows)} --site-column site --out {rows}")
            _time(f"forget {rows} --site 0")
            _time(f"join {rows} {_write_table(rows // _SITES, with_sites=False)}")
        for rows in (_TABLE_ROWS[0], _TABLE_ROWS[1] // 10):
            for command in ("cross-validate", "leave-one-site-out"):
                _time(f"{command} --dataset {_write_table(rows)} --site-column site")


def usage() -> None:
    """Of a run of the default, on photographs that are enlarged training images."""
    train = load_dataset(resolve({})).train
    with _in_scratch_folder():
        for row in range(_PHOTOGRAPHS):
            folder = Path(f"{_PHOTOGRAPHS}-photos", str(train.labels[row]))
            folder.mkdir(parents=True, exist_ok=True)
            photograph = Image.fromarray(train.examples[row]).resize((360, 363))
            photograph.save(folder / f"{row}.jpg")
        photograph.save("photo.jpg")
        _time("run --out model")
        _time("predict model photo.jpg")
        _time(f"predict model {_PHOTOGRAPHS}-photos")
        _time("evaluate model")
        _time("explain model photo.jpg")
        _time("report model")
        _time("export model --out model.onnx")
        _time(f"run --dataset {_PHOTOGRAPHS}-photos")


def python() -> None:
    """Once all is imported."""
    images = load_dataset(resolve({})).test.examples
    with _in_scratch_folder():
        simulate(dataset="digits", rounds=1, quiet=True)  # which imports the rest
        for dataset in _DATASETS:
            seconds = seconds_of(lambda name: simulate(dataset=name, out=name, quiet=True), dataset)
            show(f"simulate(dataset={dataset!r})", f"{seconds:9.1f} s")
        model = Run(Path("bloodmnist")).model
    for count in (1, len(images), 10 * len(images)):
        batch = np.resize(images, (count, *images.shape[1:]))
        repeats = REPEATS if count <= len(images) else 1
        seconds = median(seconds_of(model.predict_proba, batch) for _ in range(repeats))
        show(f"predict_proba of the default model, {count:,} images", f"{seconds:9.4f} s")
    for rows in _TABLE_ROWS:
        seconds = seconds_of(_fit_and_predict, *_make_rows(rows))
        show(f"ECOCKANClassifier, fit and predict, {rows:,} rows x 50", f"{seconds:9.1f} s")


def _time(arguments: str) -> None:
    seconds, gigabytes = timed([COMMAND, *shlex.split(arguments)], memory=True)
    show(arguments, f"{seconds:9.1f} s, {gigabytes:.2f} GB")


@contextmanager
def _in_scratch_folder() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        yield


def _make_rows(rows: int) -> tuple[np.ndarray, np.ndarray]:
    return make_classification(rows, 50, n_informative=20, n_classes=4, random_state=0)


def _write_table(rows: int, with_sites: bool = True) -> str:
    """Gives the file's name."""
    values, labels = _make_rows(rows)
    table, name = pd.DataFrame(values).add_prefix("x").assign(label=labels), f"{rows}.csv"
    if with_sites:
        table["site"] = np.arange(rows) % _SITES
    table.to_csv(name, index=False, float_format="%.5g")
    return name


def _fit_and_predict(values: np.ndarray, labels: np.ndarray) -> None:
    ECOCKANClassifier(n_jobs=-1).fit(values, labels).predict(values)
