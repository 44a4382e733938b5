"""The `flower` engine: `flwr run` against a private SuperLink, with the clients on Ray."""

import tempfile
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import tomli_w

from fedkanecoc import __version__, plugins
from fedkanecoc.catalogue import fetch
from fedkanecoc.errors import RunError
from fedkanecoc.features import weights
from fedkanecoc.settings import Settings
from simulations.engines.cluster import cluster_environment, cluster_nodes
from simulations.engines.superlink import SuperLink, private_superlink
from simulations.reports.log import replay
from simulations.reports.progress import Reporter
from simulations.resources import Node, share_out, usable_cores, usable_gpus
from simulations.run_folder import RunFolder

_APPS = {"serverapp": "simulations.server_app:app", "clientapp": "clients.app:app"}


def run(settings: Settings, folder: RunFolder, reporter: Reporter) -> None:
    options, workers = simulation_options(settings)
    config = settings.to_dict() | {"resume": str(folder.path.absolute())}
    address = settings.ray_address
    if address:
        config["workers"] = workers  # so that the server keeps that many busy
    if settings.data == "medmnist":  # here, where the user's network settings apply
        fetch(settings.dataset, settings.image_size, Path(settings.data_dir))
    if settings.effective().get("backbone"):
        weights.locate(settings.backbone)
    last_lines: deque[str] = deque(maxlen=20)
    with (
        _handed_over(settings) as variables,
        private_superlink(cluster_environment(address) if address else variables) as link,
        run_app(link, _APPS, config, options) as lines,
    ):
        for line in lines:
            last_lines.append(line)
            if replay(line, reporter):
                break
    # `flwr run` exits with 0 whatever happened, so the run folder is the judge.
    if not folder.finished:
        raise RunError(f"Flower stopped before the run was finished:\n{''.join(last_lines)}")


@contextmanager
def _handed_over(settings: Settings) -> Iterator[dict[str, str]]:
    """The environment in which Flower's processes find the settings' Python objects."""
    in_memory = [n for n, v in settings.to_dict().items() if str(v).startswith(plugins.IN_MEMORY)]
    if not in_memory:
        yield {}
        return
    if settings.ray_address:
        raise RunError(f"{in_memory[0]}: on a cluster it must come from a file, as FILE.py:NAME.")
    if "strategy" in in_memory:
        from strategies.parts import make_parts

        # Its objective must be named here, since the clients load it and never call the strategy.
        trial = settings.model_copy(update={"learning_rate": 1.0, "server_rate": 1.0})
        if objective := make_parts(trial).objective_class:
            plugins.reference_to(objective)
    with tempfile.NamedTemporaryFile() as file:
        plugins.pickle_objects(Path(file.name))
        yield {plugins.PICKLE_VARIABLE: file.name}


def simulation_options(settings: Settings) -> tuple[dict[str, float], int]:
    """What Ray gets and gives each client, and how many clients then run at once."""
    options: dict[str, float] = {}
    if settings.ray_address:
        nodes = cluster_nodes(settings.ray_address)
    else:
        cpus = min(usable_cores(settings), settings.training_clients * settings.client_cpus)
        nodes = [Node(cpus, usable_gpus(settings))]
        options = {"init-args-num-cpus": cpus, "init-args-num-gpus": nodes[0].gpus}
    workers, gpu_share = share_out(nodes, settings)
    return options | {
        "num-supernodes": settings.training_clients,
        "client-resources-num-cpus": settings.client_cpus,
        "client-resources-num-gpus": gpu_share,
    }, workers


def run_app(
    link: SuperLink, apps: Mapping[str, str], config: dict[str, Any], options: Mapping[str, float]
) -> AbstractContextManager[Iterable[str]]:
    """The log of a Flower app with no code of its own: it points at installed packages."""
    project = {
        "project": {"name": "fedkanecoc", "version": __version__},
        "tool": {
            "flwr": {"app": {"publisher": "fedkanecoc", "components": apps, "config": config}}
        },
    }
    (path := link.home / "app").mkdir()
    (path / "pyproject.toml").write_text(tomli_w.dumps(project), encoding="utf-8")
    # Again as overrides, or a value that equals its default would lose to the preset.
    (path / "run.toml").write_text(tomli_w.dumps(config), encoding="utf-8")
    federation = " ".join(f"{key}={value}" for key, value in options.items())
    return link.output_of(
        ["flwr", "run", "app", "--stream", "-c", "app/run.toml", "--federation-config", federation]
    )
