"""What runs the clients: threads of this process, or Flower and Ray."""

import importlib

from fedkanecoc.settings import Settings
from fedkanecoc.settings.fields import DRAWN_PARTITIONS
from simulations.reports.progress import Reporter
from simulations.run_folder import RunFolder


def start_run(settings: Settings, folder: RunFolder, reporter: Reporter, engine: str = "") -> None:
    """The folder is claimed before the slow imports, so that a run can be resumed from its
    first moments."""
    if settings.partition not in DRAWN_PARTITIONS:
        from fedkanecoc.data.study import count_clients
        from fedkanecoc.factory import stored_schema

        asked, settings = settings.clients, count_clients(settings, stored_schema(settings))
        if settings.partition_kind == "python" and settings.clients != asked:
            reporter.note(f"The partition makes {settings.clients} clients, and not {asked}.")
    with folder.claim(settings):
        run_on_engine(settings, folder, reporter, engine)


def run_on_engine(
    settings: Settings, folder: RunFolder, reporter: Reporter, engine: str = ""
) -> None:
    """In a claimed folder. Only now are the engine's heavy packages imported."""
    importlib.import_module(f"{__name__}.{engine or settings.engine}").run(
        settings, folder, reporter
    )
