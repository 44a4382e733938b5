"""What released versions stored, from made-up rows. It must keep opening."""

import json
import shutil

import numpy as np
import pytest

from fedkanecoc.models.files import load_model
from simulations.api import resume
from simulations.reports.run_page import write_run_page
from simulations.run_folder import RunFolder
from simulations.usage.evaluate import evaluate
from tests import networks
from tests.helpers import ROOT


@pytest.fixture(params=["format-1", "format-2"])
def stored(tmp_path, request):
    return shutil.copytree(ROOT / "tests/stored" / request.param, tmp_path / "stored")


def expected(stored, name):
    return json.loads((stored / "expected.json").read_text())[name]


def test_a_model_of_images(stored):
    images = (np.arange(96).reshape(2, 4, 4, 3) * [1, 2, 1] % 256).astype(np.uint8)
    said = load_model(stored / "images.safetensors").predict_proba(images)
    np.testing.assert_allclose(said, expected(stored, "images"), atol=0.02)


def test_a_torch_module():
    stored = ROOT / "tests/stored/format-2"
    model = load_model(stored / "module.safetensors", networks.tiny)
    logits = model.logits(np.eye(2, model.spec.inputs))
    np.testing.assert_allclose(logits, expected(stored, "module"), atol=1e-4)


def test_a_finished_run(stored, capsys):
    folder = RunFolder(stored / "table")
    write_run_page(folder, result := folder.result())
    assert f"{result['test']['accuracy']:.4f}" in (folder.path / "report.html").read_text()
    flags = {"dataset": str(stored / "table.csv")}
    evaluate(folder.path, flags, "test", None, as_json=True)
    assert json.loads(capsys.readouterr().out)["accuracy"] == result["test"]["accuracy"]


def test_an_unfinished_run(stored):
    first = RunFolder(stored / "unfinished").read_rows("metrics.csv")
    run = resume(stored / "unfinished", quiet=True, dataset=stored / "table.csv")
    assert RunFolder(run.path).read_rows("metrics.csv")[:2] == first
    assert run.metrics["train_loss"].tolist() == pytest.approx(
        expected(stored, "resumed_losses"), rel=1e-3
    )
