"""The `flower` engine: Flower's simulation runtime in a child process, with the clients on Ray.

Other users of the machine must not be able to submit code. So there is no SuperLink, which has
no login, and Ray asks for a token.
"""

import json
import secrets
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedkanecoc import plugins
from fedkanecoc.catalogue import fetch
from fedkanecoc.errors import RunError
from fedkanecoc.features import weights
from fedkanecoc.settings import Settings
from simulations.engines.cluster import cluster_environment, cluster_nodes
from simulations.engines.private import kept, private_environment, private_home
from simulations.reports.log import replay
from simulations.reports.progress import Reporter
from simulations.resources import Node, share_out, usable_cores, usable_gpus
from simulations.run_folder import RunFolder


def run(settings: Settings, folder: RunFolder, reporter: Reporter) -> None:
    backend, workers = ray_backend(settings)
    config = settings.to_dict() | {"resume": str(folder.path.absolute())}
    address = settings.ray_address
    if address:
        config["workers"] = workers  # so that the server keeps that many busy
    if settings.data == "medmnist":  # here, where the user's network settings apply
        fetch(settings.dataset, settings.image_size, Path(settings.data_dir))
    if settings.effective().get("backbone"):
        weights.locate(settings.backbone)
    job = {"config": config, "clients": settings.training_clients, "backend": backend}
    access = cluster_environment(address) if address else _new_token()
    last_lines: deque[str] = deque(maxlen=20)
    with _handed_over(settings) as objects, _simulation(job, access | objects) as lines:
        for line in lines:
            last_lines.append(line)
            if replay(line, reporter):
                break
    if not folder.finished:
        raise RunError(f"Flower stopped before the run was finished:\n{''.join(last_lines)}")


def _new_token() -> dict[str, str]:
    """In the environment, which other users cannot read, as they can a command line."""
    return {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}


@contextmanager
def _simulation(job: Mapping[str, Any], variables: Mapping[str, str]) -> Iterator[Iterator[str]]:
    """The lines that Flower's runtime prints. It ends with the block."""
    home = private_home()
    (home / "job.json").write_text(json.dumps(job))
    command = [sys.executable, "-m", "simulations.engines.runtime", "job.json"]
    with kept(command, home, private_environment(home) | dict(variables), subprocess.PIPE) as child:
        yield (line.decode(errors="replace") for line in child.stdout or ())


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


def ray_backend(settings: Settings) -> tuple[dict[str, dict[str, float]], int]:
    """What Ray gets and gives each client, and how many clients then run at once."""
    offer: dict[str, float] = {}
    if settings.ray_address:
        nodes = cluster_nodes(settings.ray_address)
    else:
        cpus = min(usable_cores(settings), settings.training_clients * settings.client_cpus)
        nodes = [Node(cpus, usable_gpus(settings))]
        offer = {"num_cpus": cpus, "num_gpus": nodes[0].gpus}
    workers, gpu_share = share_out(nodes, settings)
    share = {"num_cpus": settings.client_cpus, "num_gpus": gpu_share}
    return {"init_args": offer, "client_resources": share}, workers
