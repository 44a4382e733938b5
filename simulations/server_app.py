"""The ServerApp that `flwr run` starts."""

from typing import Any

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedkanecoc.errors import RunError
from fedkanecoc.settings import describe, setting_names
from simulations.configuration import resolve, unused_notes
from simulations.experiment import run_experiment
from simulations.modes import Federation
from simulations.reports.log import LogReporter
from simulations.reports.terminal import show_result
from simulations.run_folder import RunFolder, choose_path, label_of
from strategies.roster import call_roll

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    reporter = LogReporter()
    try:
        folder = _serve(grid, context, reporter)
    except (RunError, OSError) as error:
        reporter.error(str(error))
        raise  # so that Flower records the run as failed
    show_result(folder)
    reporter.finished(folder.path)


def _serve(grid: Grid, context: Context, reporter: LogReporter) -> RunFolder:
    explicit = _explicit_values(grid, context)
    out = explicit.pop("out", None)
    settings = resolve(explicit | {"engine": "flower"})
    folder = RunFolder(choose_path(out, label_of(settings)))
    nodes: list[int] = []
    if settings.mode == "federated":
        nodes = call_roll(grid, settings.timeout)
        if "clients" in explicit and settings.clients != len(nodes):
            raise RunError(
                f"clients = {settings.clients}, but the federation has {len(nodes)} SuperNodes. "
                f"Drop it, or pass --federation-config 'num-supernodes={settings.clients}'."
            )
        settings = settings.model_copy(update={"clients": len(nodes)})
    for note in unused_notes(settings, explicit):
        reporter.note(note)
    run_experiment(settings, folder, Federation(grid, nodes), reporter)
    return folder


def _explicit_values(grid: Grid, context: Context) -> dict[str, Any]:
    """What was passed with `-c`, or changed in pyproject.toml. The run config itself has every
    default in it too, and those must not beat a preset."""
    defaults = {name: describe(name)["default"] for name in setting_names()}
    return {
        name: value
        for name, value in context.run_config.items()
        if name in grid.run.override_config or value != defaults.get(name)
    }
