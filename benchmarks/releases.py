"""Whole commands against those of the first release, on the same Python and packages."""

import io
import subprocess
import tarfile
import tempfile
from functools import cache, partial
from pathlib import Path

from benchmarks.measure import ROOT, Unavailable, alternate, run, show_medians, whole_command

_FIRST_RELEASE = "3f9a3e2"  # 0.1.0
_MANY_CLIENTS = "--clients 1000 --rounds 2"


def release() -> None:
    _compare("The default against 0.1.0, whole command", "")


def first_run() -> None:
    _fill_caches()  # so that Python has its bytecode on both sides
    sides = (partial(_with_empty_cache, source) for source in (first_release(), ROOT))
    show_medians("The default against 0.1.0, with an empty Numba cache", *alternate(*sides))


def release_clients() -> None:
    _compare("1,000 clients, 2 rounds, against 0.1.0, inprocess", _MANY_CLIENTS)


def release_flower() -> None:
    _compare("1,000 clients, 2 rounds, against 0.1.0, flower", f"{_MANY_CLIENTS} --engine flower")


def first_release() -> Path:
    """The folder of its source, which is unpacked from git's history at the first call."""
    folder = ROOT / ".venv" / f"release-{_FIRST_RELEASE}"
    if folder.exists():
        return folder
    try:
        archive = subprocess.check_output(["git", "archive", _FIRST_RELEASE], cwd=ROOT)
    except (OSError, subprocess.CalledProcessError) as error:
        raise Unavailable(f"it needs git, and a clone with the commit {_FIRST_RELEASE}") from error
    unfinished = folder.with_suffix(".partial")
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(unfinished, filter="data")
    return unfinished.rename(folder)


def _compare(work: str, arguments: str) -> None:
    _fill_caches()
    sides = (whole_command(arguments, _importing(source)) for source in (first_release(), ROOT))
    show_medians(work, *alternate(*sides))


@cache
def _fill_caches() -> None:
    """Numba's and Python's own, on both sides."""
    for source in (first_release(), ROOT):
        run("--rounds 1", prefix=_importing(source))


def _with_empty_cache(source: Path) -> float:
    with tempfile.TemporaryDirectory() as empty:
        return run("", prefix=[*_importing(source), f"NUMBA_CACHE_DIR={empty}"]).seconds


def _importing(source: Path) -> list[str]:
    """A prefix under which the command takes its code from `source`."""
    return ["env", f"PYTHONPATH={source}"]
