"""Running a plan's cells side by side, each in a process of its own, which may fail alone."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock, Timeout

from fedkanecoc import __version__
from fedkanecoc.data.datasets import load_dataset
from fedkanecoc.errors import RunError
from fedkanecoc.settings import Settings
from simulations.engines import start_run
from simulations.process import reuse_freed_memory
from simulations.reports.progress import Reporter
from simulations.resources import usable_cores, usable_gpus
from simulations.run_folder import RunFolder
from simulations.sweeps.plan import Cell, Plan

_MARK = ".fedkanecoc-sweep"
_BYTES_PER_CELL, _CELLS_PER_GPU = 10**9, 4


def cell_folder(out: Path, cell: Cell) -> RunFolder:
    return RunFolder(out / "cells" / cell.name)


@contextmanager
def sweep_folder(out: Path) -> Iterator[None]:
    """Hold `out`, which must be new, empty or an earlier sweep's."""
    if out.exists() and not (out / _MARK).exists() and (out.is_file() or any(out.iterdir())):
        raise RunError(f"out: {out} holds something other than a sweep. Choose another.")
    out.mkdir(parents=True, exist_ok=True)
    (out / _MARK).touch()
    try:
        held = FileLock(out / ".lock").acquire(blocking=False)
    except Timeout:
        raise RunError(f"out: another command is writing to {out}.") from None
    with held:
        yield


def data_hashes(plan: Plan) -> dict[str, str]:
    """By cell name. Loading the data here has it downloaded, or refused, only once."""
    by_file = sorted(
        plan.runs, key=lambda c: (c.settings.dataset, c.settings.image_size, c.settings.data_dir)
    )
    return {cell.name: load_dataset(cell.settings).sha256 for cell in by_file}


def unfinished(plan: Plan, out: Path, hashes: dict[str, str]) -> list[Cell]:
    """The cells left to run. One that finished as a different experiment is an error."""
    for cell in plan.runs:
        if (folder := cell_folder(out, cell)).finished:
            result, stored = folder.result(), folder.settings()
            then = {"version": result["versions"]["fedkanecoc"], **stored.effective()}
            now = {"version": __version__, **cell.settings.effective()}
            then["data"], now["data"] = result["data_sha256"], hashes[cell.name]
            if changed := next((name for name in now if now[name] != then.get(name)), None):
                raise RunError(
                    f"{folder.path} was run with {changed} = {then.get(changed)}, not "
                    f"{now[changed]}. It was left as it is; choose another --out."
                )
    return [cell for cell in plan.runs if not cell_folder(out, cell).finished]


def run_cells(cells: list[Cell], out: Path, reporter: Reporter) -> dict[str, str]:
    """Gives the reason for each cell that failed, by name."""
    if not cells:
        return {}
    cores, gpus = usable_cores(cells[0].settings), usable_gpus(cells[0].settings)
    at_once = min(
        cores,
        len(cells),
        max(1, psutil.virtual_memory().available // _BYTES_PER_CELL),
        _CELLS_PER_GPU * gpus or cores,
    )
    waiting, failures = deque(cells), {}
    running: dict[Connection, tuple[Cell, BaseProcess, int]] = {}
    seats = list(range(at_once))  # a seat decides a cell's GPU
    shares: dict[str, float] = {}  # of each started cell, how much is done
    reporter.step("cell", 0, len(cells), None)
    try:
        while waiting or running:
            while waiting and seats:
                cell, seat = waiting.popleft(), seats.pop()
                settings = cell.settings.model_copy(update={"workers": cores // at_once})
                gpu = seat % gpus if at_once >= gpus > 1 else None
                news, process = _start(settings, cell_folder(out, cell), gpu)
                running[news] = cell, process, seat
            ready = wait(running)
            for news in [news for news in running if news in ready]:
                cell, process, seat = running[news]
                match _receive(news):
                    case "share", share:
                        shares[cell.name] = share
                    case "note", text:
                        reporter.note(f"{cell.name}: {text}")
                    case "error", text:
                        failures[cell.name] = text
                    case "end", _:
                        process.join()
                        del running[news]
                        seats.append(seat)
                        shares[cell.name] = 1
                        if not cell_folder(out, cell).finished:
                            failures.setdefault(
                                cell.name, f"its process ended with code {process.exitcode}"
                            )
                            reporter.note(f"{cell.name} failed: {failures[cell.name]}")
                reporter.step("cell", sum(shares.values()), len(cells), None)
    finally:
        for _, process, _ in running.values():
            process.kill()
            process.join()
    return failures


def _start(
    settings: Settings, folder: RunFolder, gpu: int | None
) -> tuple[Connection, BaseProcess]:
    folder.clear()
    # Cells are forked from a server that has imported torch once.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["simulations.experiment", __name__])
    news, outlet = context.Pipe(duplex=False)
    process = context.Process(target=_run_cell, args=(settings, folder, gpu, outlet))
    with outlet, _working_folder_off_the_path():
        process.start()
    return news, process


@contextmanager
def _working_folder_off_the_path() -> Iterator[None]:
    """A Python that starts meanwhile would else find a user's own `clients.py` before ours."""
    callers_value = os.environ.get("PYTHONSAFEPATH", "")  # to Python, empty is unset
    os.environ["PYTHONSAFEPATH"] = "1"
    try:
        yield
    finally:
        os.environ["PYTHONSAFEPATH"] = callers_value


def _receive(news: Connection) -> tuple[str, Any]:
    try:
        return news.recv()
    except EOFError:
        news.close()
        return "end", None


class _PipeReporter(Reporter):
    def __init__(self, outlet: Connection) -> None:
        self.outlet = outlet

    def step(self, unit: str, done: float, total: int, score: float | None) -> None:
        if unit != "image":  # which come before the steps
            self.outlet.send(("share", done / (total + 1)))  # scoring and storing are still to come

    def note(self, text: str) -> None:
        self.outlet.send(("note", text))


def _run_cell(settings: Settings, folder: RunFolder, gpu: int | None, outlet: Connection) -> None:
    if gpu is not None:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        os.environ["CUDA_VISIBLE_DEVICES"] = visible.split(",")[gpu] if visible else str(gpu)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the sweep ends its cells itself
    reuse_freed_memory()
    threading.Thread(target=_exit_with_the_sweep, daemon=True).start()
    try:
        start_run(settings, folder, _PipeReporter(outlet))
    except Exception as error:
        outlet.send(("error", str(error) or repr(error)))
        os._exit(1)  # without waiting for clients that are still training


def _exit_with_the_sweep() -> None:
    """Even after `kill -9`, or this cell would write into the folder of its own second try."""
    sweep = multiprocessing.parent_process()
    assert sweep
    sweep.join()
    os._exit(1)
