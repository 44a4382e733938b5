"""A Ray cluster of a head and a second node on loopback. Its GPUs are only numbers."""

import json
import secrets
import socket
import subprocess
import sys
import time
from collections import Counter

import pytest

from simulations.engines.private import private_environment, private_home
from simulations.engines.superlink import free_port
from tests.helpers import command, simulate

pytestmark = pytest.mark.ray

# Writes down where each client ran, and holds its worker until `together` workers have come.
SPY = """
import json, os, pathlib, time, ray
from fedkanecoc.training.objectives import Objective
from strategies.parts import Parts

STARTED = time.monotonic()

class Spy(Objective):
    def correct(self, name, weight, gradient):
        seen = pathlib.Path(__file__).with_name("seen")
        me, gpu = ray.get_runtime_context(), os.environ.get("CUDA_VISIBLE_DEVICES")
        share, free = me.get_assigned_resources().get("GPU"), ray.available_resources().get("GPU")
        place = [me.get_node_id(), gpu, share, free]
        (seen / str(os.getpid())).write_text(json.dumps(place))
        deadline = STARTED + 60
        while len(list(seen.iterdir())) < {together} and time.monotonic() < deadline:
            time.sleep(0.1)

def spy(settings):
    return Parts(Spy)
"""
VALUES = {"dataset": "digits", "feature-count": 60, "rounds": 2, "strategy": "spy:spy"}
FLAGS = [str(part) for name, value in VALUES.items() for part in (f"--{name}", value)]


# The head has five cores and no GPU, and the other node eight and two. `ray start` would take a
# second node off loopback.
CLUSTER = """
import time
from ray.cluster_utils import Cluster

cluster, small = Cluster(), {"object_store_memory": 10**8, "include_dashboard": False}
cluster.add_node(num_cpus=5, num_gpus=0, **small)
cluster.add_node(num_cpus=8, num_gpus=2, **small)
print("address", cluster.address, flush=True)
time.sleep(3600)
"""


@pytest.fixture(scope="module")
def address():
    """Under a keeper, which ends all that it starts. Its token is in the user's home."""
    home = private_home()
    (home / ".ray").mkdir()
    (home / ".ray/auth_token").write_text(secrets.token_hex())
    # Even with its reports off, a head may post once.
    quiet = {"RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{free_port()}"}
    with subprocess.Popen(
        [sys.executable, "-m", "simulations.engines.keeper", home, sys.executable, "-c", CLUSTER],
        env=private_environment(home) | quiet | {"RAY_AUTH_MODE": "token"},
        cwd=home,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as keeper:
        try:
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("HOME", str(home))
                patch.setenv("RAY_AUTH_MODE", "token")
                yield next(line for line in keeper.stdout if line.startswith("address")).split()[1]
        finally:
            keeper.communicate()


def spied(folder, together, *arguments):
    """Of each worker: its node, its GPU, its share of that, and the GPUs left in the cluster."""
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
    """Flower places all eight workers, but on a small machine keeps as few as five busy."""
    places = spied(tmp_path, 5, "run", "--ray-address", address, "--client-gpus", 0.25)
    on_gpu = Counter(gpu for _, gpu, _, _ in places)
    assert set(on_gpu) == {"0", "1"}
    assert max(on_gpu.values()) <= 4
    assert {place[2:] for place in places} == {(0.25, None)}
    assert same_as_here(tmp_path / "out", clients=10)


def test_a_sweep_spreads_its_cells_over_the_nodes(tmp_path, address):
    (tmp_path / "my.toml").write_text("device = 'cpu'\nclients = 2\nclient-cpus = 5")
    places = spied(tmp_path, 2, "sweep", "my.toml", "--seeds", 4, "--ray-address", address)
    assert len({node for node, *_ in places}) == 2
    assert len((tmp_path / "out/cells.csv").read_text().splitlines()) == 5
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
