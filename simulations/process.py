"""Setting up a process that is all ours. The Python API leaves its caller's as it is."""

import ctypes
import io
import os
import platform
import sys
from typing import IO

_M_TOP_PAD, _M_MMAP_THRESHOLD = -2, -3  # from malloc.h


def reuse_freed_memory() -> None:
    """glibc returns each freed message to the system, and the next one pays for its pages again:
    a tenth of a round of many small clients. This has it keep 64 MB at hand per thread."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_TOP_PAD, 2**26)
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 2**25)


def escape_unprintable() -> None:
    """A character that the terminal's encoding lacks is shown by its number."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def discard_output(stream: IO[str]) -> None:
    """For a stream whose reader has gone, as `head` does. The work goes on without it."""
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())
