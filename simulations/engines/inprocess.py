"""The default engine: server and clients in this process, without Flower."""

from fedkanecoc.data.datasets import read_ahead
from fedkanecoc.settings import Settings
from simulations.reports.progress import Reporter
from simulations.run_folder import RunFolder


def run(settings: Settings, folder: RunFolder, reporter: Reporter) -> None:
    read_ahead(settings)
    from simulations.experiment import run_experiment  # torch, while the data is unpacked

    run_experiment(settings, folder, reporter)
