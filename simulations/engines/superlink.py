"""A SuperLink for a while: on loopback, in a home of its own, and gone afterwards.

It has no login, so any user of the machine can submit a run to it. The engines do without one.
"""

import socket
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import tomli_w

from fedkanecoc.errors import RunError
from simulations.engines.private import kept, private_environment, private_home

__all__ = ["LOOPBACK", "SuperLink", "free_port", "kept", "private_superlink"]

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
    home, port = private_home(), free_port()
    environment = private_environment(home) | {"FLWR_SUPEREXEC_TASK_POLL_INTERVAL": "0.2"}
    link = SuperLink(home, environment | dict(variables or {}), f"{LOOPBACK}:{port}")
    trust: Mapping[str, object] = connection or {"insecure": True}
    private = {"address": link.address, **trust}
    (home / "config.toml").write_text(
        tomli_w.dumps({"superlink": {"default": "private", "private": private}})
    )
    command = ["flower-superlink", *options, "--host", LOOPBACK, "--port", str(port)]
    with tempfile.TemporaryFile() as log, kept(command, home, link.environment, log) as process:
        if not _comes_up(port, process):
            log.seek(0)
            raise RunError(
                f"Flower's SuperLink did not start:\n{log.read().decode(errors='replace')}"
            )
        yield link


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
