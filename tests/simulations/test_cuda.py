import numpy as np
import pytest

from fedkanecoc.data.datasets import load_dataset
from fedkanecoc.models.files import load_model
from fedkanecoc.settings import Settings
from tests.helpers import command, simulate, write_medmnist

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize(
    "values",
    [
        {},
        {"features": "pixels"},
        {"mode": "centralized"},
        {"strategy": "scaffold", "bit-share": 0.5, "upload": "float16", "refine-after": 1},
        {"preset": "paper-fedavg", "optimizer": "sgd"},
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


@pytest.mark.ray
def test_ray_clients_share_a_gpu(tmp_path):
    done = command(
        "run", "ray-gpu", "--dataset", "digits", "--rounds", 2, "--out", ".", cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    assert '"device": "cuda"' in (tmp_path / "result.json").read_text()
