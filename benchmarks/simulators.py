"""Our engines against a stock Flower app, and against pfl."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import tomli_w
import torch

from benchmarks.measure import (
    CORES,
    ROOT,
    Unavailable,
    alternate,
    gaps,
    run,
    show_medians,
    whole_command,
)
from benchmarks.workloads import make_workload
from fedkanecoc import __version__
from fedkanecoc.settings import Settings
from simulations.configuration import resolve
from simulations.engines.flower import ray_backend
from simulations.engines.superlink import SuperLink, free_port, private_superlink

_PFL = ROOT / ".venv" / "pfl"  # `make benchmark` installs it there
_CLIENTS, _ENGINES = 100, ("inprocess", "flower")
_CNN_EPOCHS = {"model": "cnn", "strategy": "fedavg"}
_CNN_STEPS = _CNN_EPOCHS | {"local-steps": 1, "evaluate-every": 25}  # as its default recipe has it


def pfl() -> None:
    """The rounds of a run, after its first, are the repeats."""
    if not _PFL.exists():
        raise Unavailable("pfl is missing, which `make benchmark` installs")
    _against_pfl("the default", {"rounds": 30}, ("own loop", "our steps"))
    _against_pfl("paper-fedavg", {"preset": "paper-fedavg", "rounds": 8}, ("own loop", "our steps"))
    _against_pfl("cnn, single steps", _CNN_STEPS | {"rounds": 150}, ("own loop",))
    _against_pfl("cnn, whole epochs", _CNN_EPOCHS | {"rounds": 6}, ("own loop", "our steps"))


def flower() -> None:
    """Both sides train the same CNN."""
    values = _CNN_STEPS | {"clients": _CLIENTS, "rounds": 10, "evaluate-every": 10}
    settings = resolve(values | {"device": "cpu"})
    ours = (whole_command(_as_arguments(values | {"engine": engine})) for engine in _ENGINES)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "workload.pt")
        torch.save(make_workload(settings), path)
        stock, *engines = alternate(partial(_stock_seconds, path, settings), *ours)
    for engine, times in zip(_ENGINES, engines, strict=True):
        show_medians(f"10 rounds of cnn, {_CLIENTS} clients: {engine}", stock, times)


def _against_pfl(name: str, values: dict[str, Any], loops: tuple[str, ...]) -> None:
    values = values | {"clients": _CLIENTS}
    ours = run(_as_arguments(values)).steps
    for loop in loops:
        by_workers = {count: _pfl_rounds(values, loop, count) for count in {1, CORES}}
        best = min(by_workers, key=lambda count: median(by_workers[count]))
        rounds = values.get("evaluate-every", 1)  # that each time is of
        times = ([seconds / rounds for seconds in side] for side in (by_workers[best], ours))
        show_medians(f"A round of {name}: pfl x {best}, {loop}", *times)


def _pfl_rounds(values: dict[str, Any], loop: str, workers: int) -> list[float]:
    """pfl uses the cores either as threads of one process or as a process each."""
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(ROOT), str(_PFL)]),
        "OMP_NUM_THREADS": str(CORES // workers),
        "PFL_PYTORCH_DEVICE": "cpu",
        "CUDA_VISIBLE_DEVICES": "",
        "PYTHONWARNINGS": "ignore",
        "TORCH_CPP_LOG_LEVEL": "ERROR",
    }
    if workers > 1:
        environment["PFL_WORKER_ADDRESSES"] = ",".join([f"127.0.0.1:{free_port()}"] * workers)
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "benchmarks.baselines.pfl_rounds", json.dumps(values), loop],
            env=environment | {"PFL_WORKER_RANK": str(rank)},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(workers)
    ]
    log, *_ = [process.communicate()[0] for process in processes]
    assert not any(process.returncode for process in processes), log
    return gaps(map(float, re.findall(r"pfl round at ([\d.]+)", log)))


def _stock_seconds(workload: Path, settings: Settings) -> float:
    """From the SuperLink's start to the end of the last round, without its shutdown."""
    started = time.time()
    with private_superlink({"PYTHONPATH": str(ROOT)}) as link:
        log = _run_stock_app(link, {"workload": str(workload), "rounds": settings.rounds}, settings)
    assert log.count(f"{settings.training_clients} results and 0 failures") == settings.rounds, log
    return float(re.findall(r"stock round at ([\d.]+)", log)[-1]) - started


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


def _as_arguments(values: dict[str, Any]) -> str:
    flags = [f"--{name} {value}" for name, value in values.items() if name != "preset"]
    return " ".join([values.get("preset", ""), *flags])
