import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from flwr.app import Context, RecordDict
from PIL import Image
from sklearn.datasets import load_wine
from typer.testing import CliRunner

from fedkanecoc.codes.codebooks import make_codebook
from fedkanecoc.errors import RunError
from fedkanecoc.federation.client import Client
from fedkanecoc.federation.pooled import PooledRows
from fedkanecoc.federation.shard import Shard
from fedkanecoc.fitting.start import fit_start
from fedkanecoc.models.architectures import mlp
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.models.modules import ModuleModel
from fedkanecoc.models.spec import ModelSpec, ModuleSpec
from simulations.cli import app
from simulations.configuration import resolve
from simulations.engines import start_run
from simulations.reports.progress import Reporter
from simulations.run_folder import RunFolder
from simulations.server_app import app as server_app

ROOT = Path(__file__).parent.parent
COMMAND = str(Path(sys.executable).with_name("fedkanecoc"))
SHORT = {"dataset": "digits", "rounds": 2, "epochs": 2, "clients": 4, "device": "cpu"}
SHORT["feature-count"] = 60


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
    return Classifier(ModelSpec(shape, tuple("abcd"), **{"codebook": codebook} | spec), rng(seed))


def small_module(factory=mlp):
    """As `small_model`, of a torch module under the softmax head."""
    spec = ModelSpec((4, 4, 3), tuple("abcd"), None, module=ModuleSpec("own"))
    return ModuleModel(spec, factory)


def small_rows(count=50):
    return rng(1).integers(256, size=(count, 4, 4, 3), dtype=np.uint8), rng(2).integers(
        4, size=count
    )


def fitted(model, images, labels, closed_form=True, balance=True):
    fit_start(model, PooledRows(images, labels), closed_form=closed_form, balance_classes=balance)
    return model


def inputs_of(model, images):
    return model.prepare(torch.tensor(images)).numpy()


def failing(monkeypatch, client):
    """That client cannot read its rows."""
    answer = Client.answer

    def broken(self, *arguments):
        if self.number == client:
            raise RunError("disk on fire <b>")
        return answer(self, *arguments)

    _replace_answer(monkeypatch, broken)


def replies_sent(monkeypatch):
    """A list that fills with each reply that leaves a client."""
    sent, answer = [], Client.answer

    def spy(self, *arguments):
        sent.append(answer(self, *arguments))
        return sent[-1]

    _replace_answer(monkeypatch, spy)
    return sent


def _replace_answer(monkeypatch, answer):
    monkeypatch.setattr(Client, "answer", answer)
    monkeypatch.setattr(Client, "may_join", lambda *_: False)  # or it would not be called


def small_clients(sizes=(30, 15, 5)):
    images, labels = small_rows(sum(sizes))
    shards = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    return [Client(number, Shard(images, labels, rows)) for number, rows in enumerate(shards)]


def manual_file(name, folder):
    """Write the example that the manual prints under the line `# NAME`."""
    pages = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/*.md"))
    [code] = re.findall(rf"```\w+\n(# {re.escape(name)}\n.*?)```", pages, re.DOTALL)
    (folder / name).write_text(code)
    return folder / name


def write_manual_strategy(folder):
    return manual_file("mine.py", folder)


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
    folder = RunFolder(path)
    start_run(resolve(SHORT | (values or {})), folder, reporter or Reporter())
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
