"""Setting up a process that is all ours. The Python API leaves its caller's as it is."""

import atexit
import ctypes
import gc
import io
import os
import platform
import subprocess
import sys
from subprocess import DEVNULL
from typing import IO

from fedkanecoc.kernels.folder import kernels_folder

_M_TOP_PAD, _M_MMAP_THRESHOLD = -2, -3  # from malloc.h
_PARTIAL_COLLECTIONS_PER_FULL = 200  # a run's imports take about a third as many


def reuse_freed_memory() -> None:
    """glibc returns each freed message to the system, and the next one pays for its pages again:
    a tenth of a round of many small clients. This has it keep 64 MB at hand per thread."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_TOP_PAD, 2**26)
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 2**25)


def collect_garbage_seldom() -> None:
    """A full collection walks through all that torch and Numba have defined. Python would make
    several while it imports them, and more at its exit: half a second of every command."""
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, _PARTIAL_COLLECTIONS_PER_FULL)
    atexit.register(gc.freeze)


def compile_ahead() -> None:
    """For a first run: while this process imports torch, another compiles into their shared folder.
    A thread could not, since both jobs hold the interpreter lock. Nothing waits for it."""
    folder = kernels_folder()
    if folder and not os.listdir(folder):
        command = [sys.executable, "-P", "-m", "fedkanecoc.kernels.ahead"]
        subprocess.Popen(command, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL)


def escape_unprintable() -> None:
    """A character that the terminal's encoding lacks is shown by its number."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def discard_output(stream: IO[str]) -> None:
    """For a stream whose reader has gone, as `head` does. The work goes on without it."""
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())
