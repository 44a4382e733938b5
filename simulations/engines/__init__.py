"""What carries the messages between the ServerApp and the ClientApp."""

import importlib

from fedkanecoc.settings import Settings
from simulations.reports.progress import Reporter
from simulations.run_folder import RunFolder


def run_on_engine(settings: Settings, folder: RunFolder, reporter: Reporter) -> None:
    """Only now are the engine's heavy packages imported."""
    from fedkanecoc.data.partition import count_clients

    engine = importlib.import_module(f"{__name__}.{settings.engine}")
    engine.run(count_clients(settings), folder, reporter)
