"""The `flower` engine: `flwr run` against a private SuperLink, with the clients on Ray."""

from collections import deque
from pathlib import Path
from typing import Any

import tomli_w

from fedkanecoc import __version__
from fedkanecoc.data.catalogue import fetch
from fedkanecoc.errors import RunError
from fedkanecoc.settings import Settings
from simulations.engines.superlink import private_superlink
from simulations.reports.log import replay
from simulations.reports.progress import Reporter
from simulations.resources import usable_cores, usable_gpus
from simulations.run_folder import RunFolder


def run(settings: Settings, folder: RunFolder, reporter: Reporter) -> None:
    federation = " ".join(f"{key}={value}" for key, value in simulation_options(settings).items())
    if settings.dataset != "digits":  # here, where the user's network settings apply
        fetch(settings.dataset, settings.image_size, Path(settings.data_dir))
    with private_superlink() as link:
        _write_app(link.home / "app", settings.to_dict() | {"out": str(folder.path)})
        command = [
            "flwr",
            "run",
            "app",
            "--stream",
            "-c",
            "app/run.toml",
            "--federation-config",
            federation,
        ]
        last_lines: deque[str] = deque(maxlen=20)
        with link.output_of(command) as lines:
            for line in lines:
                last_lines.append(line)
                if replay(line, reporter):
                    break
    # `flwr run` exits with 0 whatever happened, so the run folder is the judge.
    if not folder.finished:
        raise RunError(f"Flower stopped before the run was finished:\n{''.join(last_lines)}")


def simulation_options(settings: Settings) -> dict[str, float]:
    """What Ray gets and gives each client. Flower would wait forever for impossible shares."""
    cores = usable_cores(settings)
    if settings.client_cpus > cores:
        raise RunError(
            f"client-cpus: {settings.client_cpus} is more than the {cores} usable cores."
        )
    gpus = usable_gpus(settings)
    if settings.client_gpus and not gpus:
        raise RunError("client-gpus: a GPU share was asked for, but torch sees no GPU.")
    workers = min(cores // settings.client_cpus, settings.clients)
    # An even share, rounded down to what Ray can represent.
    share = settings.client_gpus or (10_000 // -(-workers // gpus) / 10_000 if gpus else 0.0)
    return {
        "num-supernodes": settings.clients,
        "init-args-num-cpus": workers * settings.client_cpus,
        "init-args-num-gpus": gpus,
        "client-resources-num-cpus": settings.client_cpus,
        "client-resources-num-gpus": share,
    }


def _write_app(path: Path, config: dict[str, Any]) -> None:
    """A Flower app with no code of its own: it points at the installed packages."""
    app = {
        "publisher": "fedkanecoc",
        "components": {"serverapp": "simulations.server_app:app", "clientapp": "clients.app:app"},
        "config": config,
    }
    project = {
        "project": {"name": "fedkanecoc", "version": __version__},
        "tool": {"flwr": {"app": app}},
    }
    path.mkdir()
    (path / "pyproject.toml").write_text(tomli_w.dumps(project), encoding="utf-8")
    # Again as overrides, or a value that equals its default would lose to the preset.
    (path / "run.toml").write_text(tomli_w.dumps(config), encoding="utf-8")
