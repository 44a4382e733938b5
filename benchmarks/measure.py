"""Timing whole commands, and printing rows."""

import csv
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import psutil

COMMAND = str(Path(sys.executable).with_name("fedkanecoc"))


class Run(NamedTuple):
    seconds: float  # of the whole command
    train_seconds: float
    step_seconds: float  # of the median round or epoch after the first
    gigabytes: float


def timed(command: Sequence[object], memory: bool = False) -> tuple[float, float]:
    """Seconds, and if asked the peak gigabytes of all its processes (PSS, five times a second)."""
    started, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile() as log:
        process = psutil.Popen(list(map(str, command)), stdout=log, stderr=log)
        while memory and process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_full_info().pss for member in family))
            time.sleep(0.2)
        if process.wait():
            log.seek(0)
            raise subprocess.SubprocessError(log.read().decode())
    return time.perf_counter() - started, peak / 1e9


def run(arguments: str, *more: object, prefix: Sequence[str] = (), memory: bool = False) -> Run:
    with tempfile.TemporaryDirectory() as out:
        command = [
            *prefix,
            COMMAND,
            "run",
            "--device",
            "cpu",
            *arguments.split(),
            *more,
            "--out",
            out,
        ]
        seconds, gigabytes = timed(command, memory)
        result = json.loads(Path(out, "result.json").read_text())
        rows = csv.DictReader(Path(out, "metrics.csv").read_text().splitlines())
        step = median_step(float(row["seconds"]) for row in rows)
    return Run(seconds, result["train_seconds"], step, gigabytes)


def median_step(times: Iterable[float]) -> float:
    return statistics.median([later - earlier for earlier, later in pairwise(times)] or [0])


def show_ratio(work: str, baseline: float, product: float) -> None:
    show(work, f"{baseline:9.3f} s {product:9.3f} s {baseline / product:7.2f}x")


def show(work: str, figures: str) -> None:
    print(f"{work:58}{figures}", flush=True)
