"""Flower's and Ray's processes get a home of their own, and are gone with it afterwards."""

import os
import site
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from huggingface_hub.constants import HF_HUB_CACHE

from fedkanecoc.storage import cache_folder
from simulations.engines.offline import OFFLINE


def private_home() -> Path:
    """Only its owner can enter it, which is all that guards Ray's Unix sockets."""
    # Not under TMPDIR, which may be long: Ray's socket paths are limited to 107 bytes.
    home = Path(tempfile.mkdtemp(prefix="fedkanecoc-", dir="/tmp"))
    # Without this file Ray probes cloud metadata addresses, even with usage reports off.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return home


@contextmanager
def kept(
    command: Sequence[str], home: Path, environment: Mapping[str, str], log: IO[bytes] | int
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a command in `home`. Nothing of either outlasts the block."""
    with subprocess.Popen(
        [sys.executable, "-m", "simulations.engines.keeper", str(home), *command],
        cwd=home,
        env=environment,
        stdin=subprocess.PIPE,
        stdout=log,
        stderr=subprocess.STDOUT,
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
        }
    )
