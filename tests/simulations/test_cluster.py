"""A Ray cluster of a head and a second node on loopback. Its GPUs are only numbers."""

import json
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import pytest

from simulations.engines.superlink import free_port, private_environment
from tests.helpers import command, simulate

pytestmark = pytest.mark.ray

# Writes down where each client ran, and holds its worker until `together` workers have come.
SPY = """
import json, os, pathlib, time, ray
from fedkanecoc.training.objectives import Objective
from strategies.parts import Parts

class Spy(Objective):
    def correct(self, name, weight, gradient):
        seen = pathlib.Path(__file__).with_name("seen")
        place = [ray.get_runtime_context().get_node_id(), os.environ.get("CUDA_VISIBLE_DEVICES")]
        (seen / str(os.getpid())).write_text(json.dumps(place))
        deadline = time.monotonic() + 90
        while len(list(seen.iterdir())) < {together} and time.monotonic() < deadline:
            time.sleep(0.1)

def spy(settings):
    return Parts(Spy)
"""
VALUES = {"dataset": "digits", "feature-count": 60, "rounds": 2, "strategy": "spy:spy"}
FLAGS = [str(part) for name, value in VALUES.items() for part in (f"--{name}", value)]


# The head has a core and no GPU, and the other node eight and two. `ray start` would take a second
# node off loopback.
CLUSTER = """
import time
from ray.cluster_utils import Cluster

cluster, small = Cluster(), {"object_store_memory": 10**8, "include_dashboard": False}
cluster.add_node(num_cpus=1, num_gpus=0, **small)
cluster.add_node(num_cpus=8, num_gpus=2, **small)
print("address", cluster.address, flush=True)
time.sleep(3600)
"""


@pytest.fixture(scope="module")
def address():
    """Under a keeper, which ends all that it starts."""
    home = Path(tempfile.mkdtemp(prefix="fedkanecoc-", dir="/tmp"))
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    # Even with its reports off, a head may post once.
    quiet = {"RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{free_port()}"}
    with subprocess.Popen(
        [sys.executable, "-m", "simulations.engines.keeper", home, sys.executable, "-c", CLUSTER],
        env=private_environment(home) | quiet,
        cwd=home,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as keeper:
        try:
            yield next(line for line in keeper.stdout if line.startswith("address")).split()[1]
        finally:
            keeper.communicate()


def spied(folder, together, *arguments):
    """The node and the GPU of each worker."""
    (folder / "spy.py").write_text(SPY.format(together=together))
    (folder / "seen").mkdir()
    (folder / "clients.py").write_text("raise SystemExit('the wrong module')")
    done = command(*arguments, *FLAGS, "--engine", "flower", "--out", "out", cwd=folder)
    assert done.returncode == 0, done.stderr
    return [tuple(json.loads(path.read_text())) for path in (folder / "seen").iterdir()]


def same_as_here(folder, **values):
    here = simulate(folder / "here", VALUES | {"strategy": "fedprox", "proximal-mu": 0} | values)
    return json.loads((folder / "result.json").read_text())["test"] == here.result()["test"]


def test_a_quarter_share_puts_four_clients_on_each_gpu(tmp_path, address):
    places = spied(tmp_path, 8, "run", "--ray-address", address, "--client-gpus", 0.25)
    assert Counter(gpu for _, gpu in places) == {"0": 4, "1": 4}
    assert same_as_here(tmp_path / "out", clients=10)


def test_a_sweep_spreads_its_cells_over_the_nodes(tmp_path, address):
    (tmp_path / "my.toml").write_text("device = 'cpu'\nclients = 2")
    places = spied(tmp_path, 9, "sweep", "my.toml", "--seeds", 9, "--ray-address", address)
    assert sorted(Counter(node for node, _ in places).values()) == [1, 8]
    assert len((tmp_path / "out/cells.csv").read_text().splitlines()) == 10
    assert same_as_here(tmp_path / "out/cells/seed-3", clients=2, seed=3)


def test_a_cell_that_fails_on_the_cluster_is_named_and_loses_no_other(tmp_path, address):
    (tmp_path / "my.toml").write_text("dataset = 'digits'\nhidden = 2\n[vary]\nbits = [2, 9]")
    flags = ["--rounds", 1, "--engine", "flower", "--ray-address", address, "--out", "out"]
    done = command("sweep", "my.toml", *flags, cwd=tmp_path)
    assert done.returncode == 1
    assert "The first was bits-2_seed-0: bits: 10 classes need" in done.stderr
    assert "Traceback" not in done.stderr
    assert (tmp_path / "out/cells/bits-9_seed-0/result.json").exists()


@pytest.mark.parametrize(
    ("listens", "message"), [(False, "nothing answers"), (True, "could not join")]
)
def test_an_address_without_a_cluster_fails_within_thirty_seconds(tmp_path, listens, message):
    with socket.socket() as mute:
        mute.bind(("127.0.0.1", 0))
        if listens:
            mute.listen()
        flags = ["--engine", "flower", "--ray-address", f"127.0.0.1:{mute.getsockname()[1]}"]
        started = time.monotonic()
        done = command("run", "--dataset", "digits", *flags, cwd=tmp_path)
    assert time.monotonic() - started < 30
    assert done.returncode == 1
    assert message in done.stderr
    assert not list(tmp_path.iterdir())
