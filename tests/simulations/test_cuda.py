import numpy as np
import pytest

from fedkanecoc.data.datasets import load_dataset
from fedkanecoc.models.files import load_model
from fedkanecoc.settings import Settings
from simulations.api import resume
from tests.helpers import StopAfter, command, simulate, write_medmnist, write_wine

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize(
    "values",
    [
        {},
        {"features": "pixels"},
        {"mode": "centralized"},
        {"strategy": "scaffold", "bit-share": 0.5, "upload": "float16", "refine-after": 1},
        {"preset": "paper-fedavg", "optimizer": "sgd"},
        {"model": "cnn", "strategy": "moon"},
    ],
    ids=str,
)
def test_a_whole_run_on_the_gpu_agrees_with_the_cpu(tmp_path, values):
    data = write_medmnist(tmp_path, rows=400)
    images = load_dataset(Settings.parse(data)).test.examples
    on_cpu, on_gpu = (
        load_model(
            simulate(tmp_path / device, data | values | {"device": device}).path
            / "model.safetensors"
        ).predict_proba(images)
        for device in ("cpu", "cuda")
    )
    np.testing.assert_allclose(on_gpu, on_cpu, atol=0.02)


@pytest.mark.parametrize(
    "values", [{}, {"features": "pixels"}, {"preset": "paper-fedavg"}], ids=str
)
def test_a_gpu_gives_one_model_for_any_number_of_workers(tmp_path, values):
    values = write_medmnist(tmp_path, rows=400) | values | {"device": "cuda"}
    runs = [simulate(tmp_path / str(count), values | {"workers": count}) for count in (1, 4)]
    assert len({run.result()["model_sha256"] for run in runs}) == 1


@pytest.mark.parametrize("values", [{"preset": "paper-ecoc"}, {"strategy": "scaffold"}], ids=str)
def test_a_resumed_run_on_the_gpu_is_the_unbroken_one(tmp_path, values):
    values = values | {"device": "cuda", "rounds": 4, "epochs": 4}
    with pytest.raises(KeyboardInterrupt):
        simulate(tmp_path / "a", values, StopAfter(2))
    whole = simulate(tmp_path / "b", values).result()
    assert resume(tmp_path / "a", quiet=True).result["model_sha256"] == whole["model_sha256"]


def test_tables_privacy_and_attackers_on_the_gpu(tmp_path):
    table = write_wine(tmp_path / "wine.csv") | {"device": "cuda"}
    attacked = table | {"attackers": 1, "aggregator": "median", "rounds": 20}
    assert simulate(tmp_path / "a", attacked).result()["test"]["accuracy"] > 0.8
    private = {"device": "cuda", "dp-epsilon": 100, "clients": 2}
    assert simulate(tmp_path / "b", private).result()["test"]["accuracy"] > 0.5


@pytest.mark.ray
def test_ray_clients_share_a_gpu(tmp_path):
    done = command(
        "run", "ray-gpu", "--dataset", "digits", "--rounds", 2, "--out", ".", cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    assert '"device": "cuda"' in (tmp_path / "result.json").read_text()
