"""Timing whole commands, repeating measurements, and printing rows."""

import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from simulations.configuration import resolve
from simulations.resources import usable_cores

ROOT = Path(__file__).parent.parent
COMMAND = str(Path(sys.executable).with_name("fedkanecoc"))
CORES = usable_cores(resolve({}))
REPEATS = int(os.environ.get("BENCHMARK_REPEATS", 5))

# Does some work once, and gives the seconds that count.
Side = Callable[[], float]


class Unavailable(Exception):
    """This machine lacks something that a part needs."""


class Run(NamedTuple):
    seconds: float  # of the whole command
    train_seconds: float
    steps: list[float]  # the seconds of each round or epoch after the first
    gigabytes: float


def alternate(*sides: Side) -> list[list[float]]:
    """The times of each side. They take turns, so that a slow spell of the machine hits all."""
    turns = [[side() for side in sides] for _ in range(REPEATS)]
    return [list(times) for times in zip(*turns, strict=True)]


def seconds_of(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def timed(command: Sequence[object], memory: bool = False) -> tuple[float, float]:
    """Seconds, and if asked the peak gigabytes of all its processes (PSS, five times a second)."""
    started, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log)
        while memory and process.poll() is None:
            with suppress(psutil.Error):
                parent = psutil.Process(process.pid)
                family = [parent, *parent.children(recursive=True)]
                peak = max(peak, sum(member.memory_full_info().pss for member in family))
            with suppress(subprocess.TimeoutExpired):
                process.wait(timeout=0.2)
        if process.wait():
            log.seek(0)
            raise subprocess.SubprocessError(f"{process.args} failed:\n{log.read().decode()}")
    return time.perf_counter() - started, peak / 1e9


def run(arguments: str, *more: object, prefix: Sequence[str] = (), memory: bool = False) -> Run:
    """`fedkanecoc run` on the CPU. `prefix` is a command that starts it, such as `taskset`."""
    with tempfile.TemporaryDirectory() as out:
        command = [*prefix, COMMAND, "run", "--device", "cpu", *arguments.split(), *more]
        seconds, gigabytes = timed([*command, "--out", out], memory)
        result = json.loads(Path(out, "result.json").read_text())
        return Run(seconds, result["train_seconds"], steps_of(out), gigabytes)


def whole_command(arguments: str, prefix: Sequence[str] = ()) -> Side:
    return lambda: run(arguments, prefix=prefix).seconds


def steps_of(run_folder: str | Path) -> list[float]:
    """The seconds of each round or epoch after the first, which also holds the start."""
    rows = csv.DictReader(Path(run_folder, "metrics.csv").read_text().splitlines())
    return gaps(float(row["seconds"]) for row in rows)


def gaps(moments: Iterable[float]) -> list[float]:
    return [later - earlier for earlier, later in pairwise(moments)]


def show_medians(work: str, baseline: Sequence[float], product: Sequence[float]) -> None:
    """The ratio of the medians, and then the range of each side."""
    ranges = "; ".join(f"{min(times):.3f} to {max(times):.3f}" for times in (baseline, product))
    show(work, f"{_ratio(median(baseline), median(product))}   ({ranges})")


def show_ratio(work: str, baseline: float, product: float) -> None:
    show(work, _ratio(baseline, product))


def show(work: str, figures: str) -> None:
    print(f"{work:58}{figures}", flush=True)


def _ratio(baseline: float, product: float) -> str:
    return f"{baseline:9.3f} s {product:9.3f} s {baseline / product:7.2f}x"
