import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from flwr.app import Context, RecordDict
from PIL import Image
from sklearn.datasets import load_wine
from typer.testing import CliRunner

from clients.node import SimulatedNode
from fedkanecoc.codes.codebooks import make_codebook
from fedkanecoc.fitting.pooled import PooledRows
from fedkanecoc.fitting.start import fit_start
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.models.spec import ModelSpec
from simulations.cli import app
from simulations.configuration import resolve
from simulations.engines import start_run
from simulations.reports.progress import Reporter
from simulations.run_folder import RunFolder
from simulations.server_app import app as server_app

ROOT = Path(__file__).parent.parent
COMMAND = str(Path(sys.executable).with_name("fedkanecoc"))


class StopAfter(Reporter):
    def __init__(self, steps):
        self.steps = steps

    def step(self, unit, done, total, score):
        if done == self.steps:
            raise KeyboardInterrupt


def rng(seed=0):
    return np.random.default_rng(seed)


def small_model(bits=6, seed=0, shape=(4, 4, 3), **spec):
    """Four classes of 4 x 4 x 3 images. With no bits, under the softmax head."""
    codebook = tuple(map(tuple, make_codebook("random", 4, bits, rng()).tolist())) if bits else None
    return Classifier(ModelSpec(shape, tuple("abcd"), codebook, **spec), rng(seed))


def small_rows(count=50):
    return rng(1).integers(256, size=(count, 4, 4, 3), dtype=np.uint8), rng(2).integers(
        4, size=count
    )


def fitted(model, images, labels, closed_form=True, balance=True):
    ask = PooledRows(images, labels, 1).ask
    start = "closed-form" if closed_form else "random"
    fit_start(model, ask, resolve({"start": start, "balance-classes": balance}))
    return model


def inputs_of(model, images):
    return model.inputs(torch.tensor(images)).numpy()


def failing(monkeypatch, client):
    """That client cannot read its rows."""
    rows = SimulatedNode.rows

    def broken(node, *arguments):
        if node.number == client:
            raise OSError("disk on fire <b>")
        return rows(node, *arguments)

    monkeypatch.setattr(SimulatedNode, "rows", broken)


def write_manual_strategy(folder):
    """`mine.py`, as the manual prints it."""
    page = (ROOT / "docs/strategies.md").read_text(encoding="utf-8")
    (folder / "mine.py").write_text(page.split("```python")[1].split("```")[0])
    return folder / "mine.py"


def write_medmnist(folder, rows=48, change=lambda images: images, **replaced):
    """A made-up `bloodmnist.npz` of 4 x 4 images, whose brightness gives the class away."""
    arrays = {}
    for seed, split in enumerate(("train", "val", "test")):
        labels = np.arange(rows).reshape(-1, 1) % 8
        images = rng(seed).integers(32, size=(rows, 4, 4, 3)) + 32 * labels[..., None, None]
        arrays |= {f"{split}_images": change(images.astype(np.uint8)), f"{split}_labels": labels}
    np.savez(folder / "bloodmnist.npz", **arrays | replaced)
    return {"dataset": "bloodmnist", "data-dir": str(folder)}


def write_wine(path, names=("barolo", "grignolino", "barbera"), **options):
    """scikit-learn's wine table, with text labels and three sites."""
    wine = load_wine(as_frame=True)
    table = wine.data.assign(
        kind=np.array(names)[wine.target], site=rng().choice(["north", "south", "east"], 178)
    )
    table.to_csv(path, **{"index": False} | options)
    return {"dataset": str(path), "label-column": "kind", "site-column": "site"}


def write_images(folder, count=12, classes=("dark", "light"), save=None):
    """12 x 12 greys, a folder per class. `save(picture, path)` stands in for saving as PNG."""
    for number, name in enumerate(classes):
        (folder / name).mkdir(parents=True)
        for row, pixels in enumerate(
            rng(number).integers(100, size=(count, 12, 12)) + 150 * number
        ):
            picture, path = Image.fromarray(pixels.astype(np.uint8)), folder / name / f"{row}.png"
            (save or Image.Image.save)(picture, path)
    return {"dataset": str(folder), "image-size": 12}


def simulate(path, values=None, reporter=None):
    """A short in-process run on digits, unless `values` say otherwise."""
    short = {"dataset": "digits", "rounds": 2, "epochs": 2, "clients": 4, "device": "cpu"}
    short["feature-count"] = 60
    folder = RunFolder(path)
    start_run(resolve(short | (values or {})), folder, reporter or Reporter())
    return folder


def run_server_app(grid, config):
    grid.run.override_config = config
    server_app(grid, Context(1, 0, {}, RecordDict(), config))


def flags(values):
    return [str(part) for name, value in values.items() for part in (f"--{name}", value)]


def command(*arguments, cwd, **options):
    return subprocess.run(
        [COMMAND, *map(str, arguments)],
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=240,
        **options,
    )


def call(*arguments, stdout_only=False):
    """What the command prints, when it is run in this process."""
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout if stdout_only else done.output


def evaluated(*arguments):
    return json.loads(call("evaluate", *arguments, "--json", stdout_only=True))
