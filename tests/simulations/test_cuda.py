"""Whole runs on a GPU. The smaller parts have their CUDA tests beside their others."""

import json

import numpy as np
import pandas as pd
import pytest

from fedkanecoc.data.datasets import load_dataset
from simulations.api import Run, resume
from tests.helpers import (
    StopAfter,
    call,
    command,
    evaluated,
    rng,
    simulate,
    write_images,
    write_medmnist,
    write_wine,
)
from tests.simulations.test_backbone import write_backbone
from tests.simulations.test_export import assert_same, exported

pytestmark = pytest.mark.cuda

GPU = {"device": "cuda"}
MASKED = {"secure-aggregation": "true", "partition": "iid"}


def images(folder):
    return write_medmnist(folder, rows=400)


def table(folder):
    return write_wine(folder / "wine.csv")


def findings(folder):
    rows = pd.DataFrame(rng().normal(size=(400, 3)), columns=list("xyz"))
    rows["a"], rows["b"] = np.where([rows.x > 0, rows.y > rows.z], "yes", "no")
    rows.loc[::5, "b"] = ""
    rows.to_csv(folder / "rows.csv", index=False)
    return {"dataset": str(folder / "rows.csv"), "label-column": "a,b", "partition": "iid"}


def backbone(folder):
    return images(folder) | write_backbone(folder / "network")


@pytest.mark.parametrize(
    ("data", "values"),
    [
        (images, {}),
        (images, {"features": "pixels"}),
        (images, {"mode": "centralized"}),
        (
            images,
            {"strategy": "scaffold", "bit-share": 0.5, "upload": "float16", "refine-after": 1},
        ),
        (images, {"preset": "paper-fedavg", "optimizer": "sgd"}),
        (images, {"model": "cnn", "strategy": "moon"}),
        (images, {"stem": "cnn", "strategy": "fedlc"}),
        (images, {"model": "mlp", "strategy": "fednova", "clients": 80}),
        (images, {"clients": 80, "local-steps": 3, "batch-size": 8, "jitter": 1}),
        (images, MASKED),
        (images, {"attackers": 1, "aggregator": "median", "attack": "false-sums"}),
        (images, {"personalize": "closed-form"}),
        (images, {"personalize": "fine-tune", "model": "mlp"}),
        (images, {"personalize": "fedper", "model": "cnn"}),
        (images, {"personalize": "ditto"}),
        (table, {}),
        (table, {"attackers": 1, "aggregator": "median"}),
        (table, {"hold-out-site": "east"}),
        (findings, {}),
        (findings, {"model": "mlp"}),
        (backbone, {}),
    ],
    ids=lambda part: getattr(part, "__name__", str(part)),
)
def test_a_whole_run_on_the_gpu_agrees_with_the_cpu(tmp_path, data, values):
    values = data(tmp_path) | values
    folders = [simulate(tmp_path / name, values | {"device": name}) for name in ("cpu", "cuda")]
    examples, runs = (
        load_dataset(folders[0].settings()).test.examples,
        [Run(f.path) for f in folders],
    )
    assert runs[1].result["device"] == "cuda"
    assert len(runs[1].result["failures"]) == len(runs[0].result["failures"])
    on_cpu, on_gpu = (run.model_of("1") if "personalize" in values else run.model for run in runs)
    np.testing.assert_allclose(
        on_gpu.predict_proba(examples), on_cpu.predict_proba(examples), atol=0.02
    )


@pytest.mark.parametrize(
    "values",
    [
        {},
        {"features": "pixels"},
        {"preset": "paper-fedavg"},
        {"model": "cnn", "clients": 80},
        {"model": "resnet18"},
    ],
    ids=str,
)
def test_a_gpu_gives_one_model_for_any_number_of_workers(tmp_path, values):
    values = images(tmp_path) | values | GPU
    runs = [simulate(tmp_path / str(count), values | {"workers": count}) for count in (1, 4)]
    assert len({run.result()["model_sha256"] for run in runs}) == 1


@pytest.mark.parametrize(
    "values",
    [{"preset": "paper-ecoc"}, {"strategy": "scaffold"}, {"model": "cnn", "clients": 80}, MASKED],
    ids=str,
)
def test_a_resumed_run_on_the_gpu_is_the_unbroken_one(tmp_path, values):
    values = values | GPU | {"rounds": 4, "epochs": 4}
    with pytest.raises(KeyboardInterrupt):
        simulate(tmp_path / "a", values, StopAfter(2))
    whole = simulate(tmp_path / "b", values).result()
    assert resume(tmp_path / "a", quiet=True).result["model_sha256"] == whole["model_sha256"]


@pytest.mark.parametrize(
    "values",
    [
        {},
        MASKED | {"dp-public": False},
        {"strategy": "dp-sgd", "rounds": 30},
        {"strategy": "dp-sgd", "rounds": 60, "model": "cnn"},
    ],
    ids=str,
)
def test_a_private_run_on_the_gpu_learns(tmp_path, values):
    """Its noise is secret, so there is no run to compare with. Chance gives 0.1."""
    result = simulate(tmp_path, values | GPU | {"dp-epsilon": 100}).result()
    assert result["test"]["accuracy"] > 0.3


@pytest.mark.parametrize("values", [{}, {"model": "cnn"}], ids=str)
def test_a_model_from_the_gpu_can_be_used(tmp_path, values):
    folder = simulate(tmp_path / "run", write_images(tmp_path / "data", 60) | values | GPU)
    assert evaluated(folder.path)["accuracy"] == folder.result()["test"]["accuracy"]
    assert "light" in call("predict", folder.path, tmp_path / "data/light/0.png")
    call("explain", folder.path, tmp_path / "data/light/0.png")

    model, known = Run(folder.path).model, load_dataset(folder.settings()).test.examples
    stripes = np.zeros_like(known[:1])
    stripes[:, ::2] = 255
    examples = np.concatenate([known, stripes])
    assert_same(exported(folder), model, examples)
    on_cpu = model.unfamiliar(examples)
    assert on_cpu[-1]
    assert np.array_equal(model.cuda().unfamiliar(examples), on_cpu)


def test_a_sweep_on_the_gpu(tmp_path):
    sweep = 'dataset = "digits"\ndevice = "cuda"\nrounds = 2\n[vary]\nmodel = ["kan", "cnn"]\n'
    (tmp_path / "my.toml").write_text(sweep)
    done = command("sweep", "my.toml", "--out", "out", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    results = [json.loads(path.read_text()) for path in tmp_path.glob("out/cells/*/result.json")]
    assert [result["device"] for result in results] == ["cuda", "cuda"]


@pytest.mark.ray
def test_ray_clients_share_a_gpu(tmp_path):
    done = command(
        "run", "ray-gpu", "--dataset", "digits", "--rounds", 2, "--out", ".", cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    assert '"device": "cuda"' in (tmp_path / "result.json").read_text()
