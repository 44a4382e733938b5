"""The default engine: server and clients in this process."""

from clients.app import app as client_app
from fedkanecoc.settings import Settings
from simulations.engines.local_grid import LocalGrid
from simulations.experiment import run_experiment
from simulations.reports.progress import Reporter
from simulations.resources import usable_cores
from simulations.run_folder import RunFolder
from strategies.roster import call_roll


def run(settings: Settings, folder: RunFolder, reporter: Reporter) -> None:
    with LocalGrid(client_app, settings.clients, usable_cores(settings)) as grid:
        federation = call_roll(grid, settings.timeout)
        run_experiment(settings, folder, federation, reporter)
