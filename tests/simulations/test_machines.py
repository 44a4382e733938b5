"""The product on other people's machines, and inside their programs."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest
import torch

from fedkanecoc.estimator import ECOCKANClassifier
from simulations.api import Run
from tests.helpers import COMMAND, ROOT, command, flags, simulate, write_wine
from tests.tables import blobs

NAMES = ("größer", "白血球", "plain")


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    home = tmp_path_factory.mktemp("wine")
    return simulate(home / "run", write_wine(home / "wine.csv", NAMES))


@contextmanager
def setting(write, odd, standard):
    write(odd)
    try:
        yield
    finally:
        write(standard)


@pytest.mark.parametrize(
    "odd",
    [
        lambda: setting(torch.set_default_dtype, torch.float64, torch.float32),
        lambda: setting(torch.set_default_device, "meta", None),
        lambda: setting(torch.set_float32_matmul_precision, "medium", "highest"),
        lambda: setting(torch.use_deterministic_algorithms, True, False),
        lambda: torch.autocast("cpu"),
        torch.no_grad,
        torch.inference_mode,
    ],
    ids=["float64", "device", "precision", "deterministic", "autocast", "no_grad", "inference"],
)
def test_the_callers_torch_defaults_change_nothing_and_stay(tmp_path, odd):
    def work(name):
        run = Run(simulate(tmp_path / name, {"mode": "centralized", "kan": "fast"}).path)
        said = run.model.predict_proba(blobs(4, 64)[0].clip(0).reshape(4, 8, 8))
        fitted = ECOCKANClassifier(epochs=2).fit(*blobs()).predict_proba(blobs()[0])
        return run.result["model_sha256"], said.tolist(), fitted.tolist()

    def defaults():
        made = torch.ones(2, 2, requires_grad=True) @ torch.ones(2, 2)
        return made.dtype, made.device, made.requires_grad, torch.get_float32_matmul_precision()

    with odd():
        before, found = defaults(), work("odd")
        assert defaults() == before
    assert found == work("plain")


def test_a_program_keeps_its_logging_and_its_allocator(tmp_path):
    code = """
import ctypes, logging, sys
calls = []
sys.addaudithook(lambda event, values: event == "ctypes.dlsym" and calls.append(values[1]))
from simulations.api import simulate
simulate(dataset="digits", dp_epsilon=8, feature_count=8, clients=2, quiet=True)
assert (logging.root.handlers, logging.root.level) == ([], logging.WARNING)
assert "mallopt" not in calls
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_an_ascii_terminal(wine, tmp_path):
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONIOENCODING": "ascii", "PYTHONUTF8": "0"}
    data = write_wine(tmp_path / "wine.csv", NAMES) | {"rounds": 1, "seeds": 2}
    done = command("sweep", "small-uploads", *flags(data), cwd=tmp_path, env=ascii_only)
    assert done.returncode == 0, done.stderr
    done = command("predict", wine.path, data["dataset"], cwd=tmp_path, env=ascii_only)
    assert "白血球" in done.stdout


@pytest.mark.parametrize("name", ["run", "predict"])
def test_a_reader_that_stops_early_loses_no_run_and_gets_no_error(wine, tmp_path, name):
    data = write_wine(tmp_path / "wine.csv", NAMES)
    arguments = {"run": [*flags(data), "--out", "run"], "predict": [wine.path, data["dataset"]]}
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [COMMAND, name, *arguments[name]], cwd=tmp_path, stdout=writer, stderr=writer
    )
    os.close(writer)
    assert done.returncode == 0
    assert (tmp_path / "run/result.json").exists() == (name == "run")


def run_kernel(install, **variables):
    """One step of Adam, by a kernel whose `root` is in another file."""
    code = """
import numpy as np
from fedkanecoc.kernels.descent import descend
weights, moments = np.ones(1, np.float32), np.zeros((2, 1), np.float32)
descend(weights, moments, np.full(1, 4, np.float32), tuple(np.float32([1, 0, 0, 0])))
print(weights[0])
"""
    environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"} | variables
    return float(
        subprocess.check_output([sys.executable, "-c", code], cwd=install, env=environment)
    )


@pytest.fixture
def install(tmp_path):
    leave = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(ROOT / "fedkanecoc", tmp_path / "site/fedkanecoc", ignore=leave).parent


def test_an_upgrade_of_one_file_reaches_the_kernels_of_others(install):
    assert run_kernel(install) == 0
    lanes = install / "fedkanecoc/kernels/lanes.py"
    lanes.write_text(lanes.read_text().replace('"sqrt"', '"fabs"'))
    assert run_kernel(install) == 0.75


def test_kernels_run_where_no_cache_can_be_written(install):
    """Files stand where the folders would be, which stops root too."""
    (blocked := install / "fedkanecoc/kernels/__pycache__").touch()
    assert run_kernel(install, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == 0
