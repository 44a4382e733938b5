"""The ServerApp that `flwr run` starts."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedkanecoc.data.study import count_clients
from fedkanecoc.errors import RunError
from fedkanecoc.factory import stored_schema
from fedkanecoc.settings import Settings, describe, setting_names
from simulations.configuration import resolve, unused_notes
from simulations.experiment import run_experiment
from simulations.reports.log import LogReporter
from simulations.reports.terminal import show_result
from simulations.run_folder import RunFolder, choose_path, label_of
from strategies.flower.roster import Nodes, find_nodes

_NEEDED_TO_FIND_NODES = {"preset", "mode", "timeout", "clients"}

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
    out, resume = explicit.pop("out", None), explicit.pop("resume", None)
    if resume:
        # The run has its own values of the users' settings, which pyproject.toml only lists.
        changes = {name: value for name, value in explicit.items() if name in setting_names()}
        explicit = RunFolder(Path(resume)).settings(changes).to_dict()
    settings, nodes = _gather(grid, explicit | {"engine": "flower"})
    folder = RunFolder(Path(resume) if resume else choose_path(out, label_of(settings)))
    if nodes and nodes.deployed:
        explicit.pop("clients", None)  # it has said how many to wait for
    given = {name: value for name, value in explicit.items() if name in settings.to_dict()}
    for note in [] if resume else unused_notes(settings, given):
        reporter.note(note)
    with nullcontext() if resume else folder.claim(settings):
        run_experiment(settings, folder, reporter, nodes)
    return folder


def _gather(grid: Grid, explicit: dict[str, Any]) -> tuple[Settings, Nodes | None]:
    """The nodes, if the run needs any, and the settings as those nodes make them."""
    early = resolve({name: explicit[name] for name in explicit.keys() & _NEEDED_TO_FIND_NODES})
    # Flower has checked the names against pyproject.toml, which may list those of unused parts.
    resolved = partial(resolve, spare=explicit.keys())
    if early.mode != "federated":
        return _counted(resolved(explicit)), None
    nodes = find_nodes(grid, early.timeout, early.clients if "clients" in explicit else 1)
    found = len(nodes.ids)
    if nodes.deployed:
        values = {"dataset": "nodes", "clients": found} | explicit | {"partition": "natural"}
        settings, remedy = resolved(values), ""
    else:
        settings = _counted(resolved({"clients": found} | explicit))
        remedy = f" Pass --federation-config 'num-supernodes={settings.training_clients}'."
    if settings.training_clients != found:
        raise RunError(
            f"clients = {settings.training_clients}, but the federation has {found} "
            f"SuperNodes.{remedy}"
        )
    return settings, nodes


def _counted(settings: Settings) -> Settings:
    return count_clients(settings, stored_schema(settings))


def _explicit_values(grid: Grid, context: Context) -> dict[str, Any]:
    """What was passed with `-c`, or changed in pyproject.toml. The run config itself has every
    default in it too, and those must not beat a preset."""
    defaults = {name: describe(name)["default"] for name in setting_names()}
    return {
        name: value
        for name, value in context.run_config.items()
        if name in grid.run.override_config or value != defaults.get(name)
    }
