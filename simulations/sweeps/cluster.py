"""Running a plan's cells as tasks on a Ray cluster. Their folders come back through Ray."""

import logging
import os
import tempfile
from contextlib import chdir
from pathlib import Path

from fedkanecoc.settings import Settings
from simulations.engines import start_run
from simulations.engines.cluster import cluster_environment, cluster_nodes
from simulations.reports.progress import Reporter
from simulations.resources import share_out
from simulations.run_folder import RunFolder
from simulations.sweeps.plan import Cell
from simulations.sweeps.runner import cell_folder


def run_cells_on_cluster(cells: list[Cell], out: Path, reporter: Reporter) -> dict[str, str]:
    """As `run_cells`. A cell takes what one client would: `client-cpus`, and a share of a GPU."""
    address = cells[0].settings.ray_address
    nodes = cluster_nodes(address)
    shares = [share_out(nodes, cell.settings).gpu_share for cell in cells]
    os.environ.update(cluster_environment(address))
    import ray
    from ray.exceptions import RayError

    failures = {}
    # Ray puts the working folder first on its workers' path, and it may have a `clients.py`.
    with chdir(Path(__file__).parents[2]):
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    try:
        task = ray.remote(_run_cell)
        running = {
            task.options(num_cpus=cell.settings.client_cpus, num_gpus=share).remote(
                cell.settings
            ): cell
            for cell, share in zip(cells, shares, strict=True)
        }
        while running:
            reporter.step("cell", len(cells) - len(running), len(cells), None)
            [done], _ = ray.wait(list(running))
            cell = running.pop(done)
            try:
                _store(ray.get(done), folder := cell_folder(out, cell))
                if left_out := folder.result()["failures"]:
                    reporter.note(f"{cell.name}: {len(left_out)} updates were left out.")
            except RayError as error:
                failures[cell.name] = str(getattr(error, "cause", error))
                reporter.note(f"{cell.name} failed: {failures[cell.name]}")
    finally:
        ray.shutdown()
    reporter.step("cell", len(cells), len(cells), None)
    return failures


def _run_cell(settings: Settings) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as scratch:
        own = settings.model_copy(update={"workers": settings.client_cpus})
        start_run(own, RunFolder(Path(scratch)), Reporter(), engine="inprocess")
        return {path.name: path.read_bytes() for path in Path(scratch).iterdir()}


def _store(files: dict[str, bytes], folder: RunFolder) -> None:
    folder.clear()
    folder.path.mkdir(parents=True)
    for name in sorted(files, key=lambda name: name == "result.json"):
        folder.write(name, files[name])
