"""Real Flower and Ray processes, on loopback."""

import json
import os
import signal
import subprocess
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import grpc
import psutil
import pytest

from simulations.engines.superlink import private_superlink
from tests.helpers import COMMAND, ROOT, StopAfter, command, flags, simulate, write_manual_strategy

pytestmark = pytest.mark.ray

VALUES = {"dataset": "digits", "device": "cpu", "clients": 6, "participation": 0.5, "rounds": 3}
VALUES |= {"feature-count": 60}
# Each of Ray's gRPC servers has one of these.
WAYS_TO_SUBMIT = (
    "ActorInfoGcsService/CreateActor",
    "NodeManagerService/RequestWorkerLease",
    "ObjectManagerService/Push",
    "CoreWorkerService/PushTask",
)


def model_hash(folder):
    return json.loads((folder / "result.json").read_text())["model_sha256"]


@pytest.fixture(scope="module")
def inprocess_hash(tmp_path_factory):
    return model_hash(simulate(tmp_path_factory.mktemp("run"), VALUES).path)


@pytest.fixture(scope="module")
def flwr_run():
    """Plain `flwr run` on the checkout, with six SuperNodes. Gives its output."""
    with private_superlink() as link:

        def run(values):
            config = " ".join(f"{name}={json.dumps(value)}" for name, value in values.items())
            federation = "num-supernodes=6 client-resources-num-cpus=1 init-args-num-cpus=2"
            arguments = ["flwr", "run", str(ROOT), "--stream", "-c", config]
            with link.output_of([*arguments, "--federation-config", federation]) as lines:
                return "".join(lines)

        yield run


@contextmanager
def long_run(tmp_path):
    """The command and its descendants, once a round is done. None of them may outlive the block."""
    arguments = [
        COMMAND,
        "run",
        "--engine",
        "flower",
        *flags(VALUES | {"rounds": 9999, "out": tmp_path}),
    ]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, process_group=0) as process:
        try:
            deadline = time.monotonic() + 180
            while not (tmp_path / "metrics.csv").exists():
                assert process.poll() is None, process.stderr.read()
                assert time.monotonic() < deadline
                time.sleep(0.2)
            family = psutil.Process(process.pid).children(recursive=True)
            home = Path(family[0].cwd())
            yield process, family
        finally:
            process.kill()
    _, alive = psutil.wait_procs(family, timeout=20)
    assert not [child for child in alive if child.status() != psutil.STATUS_ZOMBIE]
    assert not home.exists()


def refuses_work(process, port):
    """Whether a port of the run answers a request that has no token by asking for one."""
    if "RuntimeEnvAgent" in " ".join(process.cmdline()):
        with closing(HTTPConnection("127.0.0.1", port, timeout=20)) as agent:
            agent.request("POST", "/get_or_create_runtime_env")
            return agent.getresponse().status == 401
    answers = set()
    with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        for call in WAYS_TO_SUBMIT:
            with pytest.raises(grpc.RpcError) as refusal:
                channel.unary_unary(f"/ray.rpc.{call}")(b"", timeout=20)
            answers.add(refusal.value.code())
    return answers - {grpc.StatusCode.UNIMPLEMENTED} == {grpc.StatusCode.UNAUTHENTICATED}


def test_the_engine_runs_an_own_strategy_as_inprocess_does_beside_modules_of_the_same_names(
    tmp_path,
):
    (tmp_path / "strategies").mkdir()
    for name in ("clients.py", "strategies/__init__.py"):
        (tmp_path / name).write_text("raise SystemExit('the wrong module')")
    own = {"strategy": f"{write_manual_strategy(tmp_path)}:fedadagrad"}
    values = VALUES | {"engine": "flower", "workers": 1, "strategy": "mine:fedadagrad"}
    done = command("run", *flags(values | {"out": "run"}), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "round 3/3" in done.stderr
    assert model_hash(tmp_path / "run") == model_hash(simulate(tmp_path / "b", VALUES | own).path)


def test_ray_resumes_a_run_with_client_memories(tmp_path, flwr_run):
    values = VALUES | {"strategy": "scaffold", "bit-share": 0.5, "upload": "float16", "rounds": 6}
    with pytest.raises(KeyboardInterrupt):
        simulate(tmp_path / "flower", values, StopAfter(2))
    flwr_run({"resume": str(tmp_path / "flower")})
    assert model_hash(tmp_path / "flower") == model_hash(simulate(tmp_path / "b", values).path)


def test_masks_on_ray_give_the_model_that_they_give_in_process(tmp_path, flwr_run):
    values = VALUES | {"secure-aggregation": "true"}
    flwr_run(values | {"out": str(tmp_path / "flower")})
    assert model_hash(tmp_path / "flower") == model_hash(simulate(tmp_path / "b", values).path)


def test_flwr_run_has_a_client_per_supernode_and_gives_the_same_model(
    tmp_path, flwr_run, inprocess_hash
):
    values = {name: value for name, value in VALUES.items() if name != "clients"}
    assert f"results: {tmp_path}" in flwr_run(values | {"out": str(tmp_path)})
    assert model_hash(tmp_path) == inprocess_hash


def test_failing_clients_give_a_true_exit_code(tmp_path):
    values = VALUES | {"engine": "flower", "hidden": 5, "optimizer": "sgd", "learning-rate": 1e30}
    done = command("run", *flags(values), cwd=tmp_path)
    assert done.returncode == 1
    assert "Error: Round 1 has too few replies" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_run_takes_no_work_without_its_token_and_ctrl_c_leaves_no_process(tmp_path):
    with long_run(tmp_path) as (process, family):
        token = family[0].environ()["RAY_AUTH_TOKEN"]
        assert Path(family[0].cwd()).stat().st_mode & 0o077 == 0  # Ray's Unix sockets are in it
        for child in family:
            assert token not in " ".join(child.cmdline())
            for listener in child.net_connections():
                if listener.status == psutil.CONN_LISTEN:
                    assert refuses_work(child, listener.laddr.port), child.cmdline()

        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        assert process.wait(60) == 130
        assert f"fedkanecoc resume {tmp_path}" in process.stderr.read()
        assert not [child for child in family if child.is_running()]


def test_a_killed_ray_actor_ends_the_run(tmp_path):
    with long_run(tmp_path) as (process, family):
        next(child for child in family if "ray::ClientApp" in " ".join(child.cmdline())).kill()
        assert process.wait(90) == 1
        assert "died" in process.stderr.read()
        assert not (tmp_path / "result.json").exists()
