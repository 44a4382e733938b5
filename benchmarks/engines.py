"""Our engines against a stock Flower app, and against pfl."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import tomli_w
import torch

from benchmarks.measure import median_step, run, show, show_ratio
from fedkanecoc import __version__
from fedkanecoc.data.datasets import load_dataset
from fedkanecoc.data.partition import make_shards
from fedkanecoc.factory import make_spec
from fedkanecoc.settings import Settings
from simulations.configuration import resolve
from simulations.engines.flower import ray_backend
from simulations.engines.superlink import SuperLink, free_port, private_superlink
from simulations.resources import usable_cores

_ROOT = Path(__file__).parent.parent
_PFL = _ROOT / ".venv" / "pfl"  # `make benchmark` installs it there


def flower() -> None:
    baseline = _stock_seconds(rounds=10)
    for engine in ("inprocess", "flower"):
        ours = run(f"paper-fedavg --rounds 10 --engine {engine}")
        show_ratio(f"10 rounds of paper-fedavg, whole command, {engine}", baseline, ours.seconds)


def pfl() -> None:
    if not _PFL.exists():
        show("A round of 100 clients against pfl", "not measured: run make benchmark")
        return
    cores = usable_cores(resolve({}))
    for preset in ("paper-fedavg", ""):
        values = {"preset": preset, "clients": 100, "rounds": 10, "device": "cpu"}
        ours = run(f"{preset} --clients 100 --rounds 10").step_seconds
        for steps in ("autograd", "compiled"):
            best = min(_pfl_seconds(values, steps, count, cores // count) for count in {1, cores})
            show_ratio(f"100 clients of {preset or 'the default'}; pfl, {steps} steps", best, ours)


def _stock_seconds(rounds: int) -> float:
    """The whole command for two rounds, and the time of the second for each further one."""
    settings = resolve({"preset": "paper-fedavg", "device": "cpu"})
    dataset = load_dataset(settings)
    task = {
        "data": settings.data_dir,
        "columns": torch.tensor(make_spec(settings, dataset.schema).codebook).T,
        "shards": [rows.tolist() for rows in make_shards(dataset.train, settings)],
    }
    started = time.time()
    with private_superlink({"PYTHONPATH": str(_ROOT)}) as link:
        torch.save(task, link.home / "task.pt")
        config = {"task": str(link.home / "task.pt"), "rounds": 2}
        log = _run_stock_app(link, config, settings)
    assert log.count("10 results and 0 failures") == 2, log
    _, first, second = map(float, re.findall(r"stock round \d at ([\d.]+)", log))
    return second - started + (rounds - 2) * (second - first)


def _run_stock_app(link: SuperLink, config: dict[str, object], settings: Settings) -> str:
    """The log of `flwr run`, with the share of the machine that our engine would take."""
    module = "benchmarks.baselines.stock_flower"
    apps = {"serverapp": f"{module}:server", "clientapp": f"{module}:client"}
    project = {
        "project": {"name": "fedkanecoc", "version": __version__},
        "tool": {
            "flwr": {"app": {"publisher": "fedkanecoc", "components": apps, "config": config}}
        },
    }
    (link.home / "app").mkdir()
    (link.home / "app" / "pyproject.toml").write_text(tomli_w.dumps(project), encoding="utf-8")
    options = [f"num-supernodes={settings.training_clients}"]
    for group, values in ray_backend(settings)[0].items():
        options += [f"{group}-{name}={value}".replace("_", "-") for name, value in values.items()]
    command = ["flwr", "run", "app", "--stream", "--federation-config", " ".join(options)]
    with link.output_of(command) as lines:
        return "".join(lines)


def _pfl_seconds(values: dict[str, object], steps: str, workers: int, threads: int) -> float:
    """pfl uses cores either as threads of one process or as a process each."""
    environment = os.environ | {"PYTHONPATH": str(_PFL), "OMP_NUM_THREADS": str(threads)}
    environment |= {
        "PFL_PYTORCH_DEVICE": "cpu",
        "CUDA_VISIBLE_DEVICES": "",
        "PYTHONWARNINGS": "ignore",
    }
    if workers > 1:
        environment["PFL_WORKER_ADDRESSES"] = ",".join([f"127.0.0.1:{free_port()}"] * workers)
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "benchmarks.baselines.pfl_rounds", json.dumps(values), steps],
            env=environment | {"PFL_WORKER_RANK": str(rank)},
            cwd=_ROOT,
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(workers)
    ]
    log, *_ = [process.communicate()[0] for process in processes]
    assert not any(process.returncode for process in processes)
    return median_step(map(float, re.findall(r"pfl round at ([\d.]+)", log)))
