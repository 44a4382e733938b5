"""A SuperLink for one run: on loopback, in a home of its own, and gone afterwards."""

import os
import site
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import tomli_w
from huggingface_hub.constants import HF_HUB_CACHE

from fedkanecoc.errors import RunError
from fedkanecoc.storage import cache_folder
from simulations.engines.offline import OFFLINE

LOOPBACK = "127.0.0.1"
_START_SECONDS = 120


@dataclass(frozen=True)
class SuperLink:
    home: Path
    environment: dict[str, str]
    address: str

    @contextmanager
    def output_of(self, command: list[str]) -> Iterator[Iterable[str]]:
        """The lines of a `flwr` command that talks to this SuperLink."""
        with subprocess.Popen(
            command,
            cwd=self.home,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        ) as process:
            try:
                yield process.stdout or ()
            finally:
                process.kill()


@contextmanager
def private_superlink(
    variables: Mapping[str, str] | None = None,
    options: Sequence[str] = ("--insecure", "--simulation"),
    connection: Mapping[str, str] | None = None,
) -> Iterator[SuperLink]:
    """`options` go to the SuperLink, and `connection` tells `flwr` how to trust it."""
    # Not under TMPDIR, which may be long: Ray's socket paths are limited to 107 bytes.
    home, port = Path(tempfile.mkdtemp(prefix="fedkanecoc-", dir="/tmp")), free_port()
    link = SuperLink(home, private_environment(home) | dict(variables or {}), f"{LOOPBACK}:{port}")
    trust: Mapping[str, object] = connection or {"insecure": True}
    private = {"address": link.address, **trust}
    (home / "config.toml").write_text(
        tomli_w.dumps({"superlink": {"default": "private", "private": private}})
    )
    # Without this file Ray probes cloud metadata addresses, even with usage reports off.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    command = ["flower-superlink", *options, "--host", LOOPBACK, "--port", str(port)]
    with tempfile.TemporaryFile() as log, kept(command, home, link.environment, log) as process:
        if not _comes_up(port, process):
            log.seek(0)
            raise RunError(
                f"Flower's SuperLink did not start:\n{log.read().decode(errors='replace')}"
            )
        yield link


@contextmanager
def kept(
    command: Sequence[str], home: Path, environment: Mapping[str, str], log: IO[bytes]
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a command in `home`. Nothing of either outlasts the block."""
    with subprocess.Popen(
        [sys.executable, "-m", "simulations.engines.keeper", str(home), *command],
        cwd=home,
        env=environment,
        stdin=subprocess.PIPE,
        stdout=log,
        stderr=log,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            process.communicate()  # closes the keeper's input, and waits until it has cleaned up


def private_environment(home: Path) -> dict[str, str]:
    # A stray RAY_ADDRESS would send the run to a cluster, and a proxy would take it off loopback.
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name != "RAY_ADDRESS" and not name.lower().endswith("_proxy")
    }
    # Flower starts its own programs by name, and this environment may not be activated.
    path = [sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)]
    return (
        inherited
        | OFFLINE
        | {
            # These two would otherwise start empty, in the private home.
            "FEDKANECOC_CACHE_DIR": str(cache_folder()),
            "HF_HUB_CACHE": HF_HUB_CACHE,
            "HOME": str(home),
            "FLWR_HOME": str(home),
            "RAY_TMPDIR": str(home),
            "PATH": os.pathsep.join(path),
            "PYTHONUSERBASE": site.getuserbase(),
            "PYTHONUNBUFFERED": "1",
            "PYTHONUTF8": "1",
            "FLWR_SUPEREXEC_TASK_POLL_INTERVAL": "0.2",
        }
    )


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])


def _comes_up(port: int, process: subprocess.Popen[bytes]) -> bool:
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection((LOOPBACK, port), timeout=1):
            return True
        time.sleep(0.05)
    return False
