"""Compiling kernels, and where their machine code is kept between runs."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba import config, njit


def kernel(**options: Any) -> Any:
    """A decorator: `njit` with these options, and without the interpreter lock."""

    def decorate(function: Callable[..., Any]) -> Any:
        # Numba reads this once for each function, so the caller's own keep their folder.
        callers_folder, config.CACHE_DIR = config.CACHE_DIR, _cache_folder()
        try:
            return njit(cache=bool(config.CACHE_DIR), nogil=True, **options)(function)
        finally:
            config.CACHE_DIR = callers_folder

    return decorate


@cache
def _cache_folder() -> str:
    """Empty if none can be written to, and each process then compiles for itself.

    It is named after the source of all kernels. Numba watches only a function's own file, and so
    would go on running the old version of a function that it calls.
    """
    here = Path(__file__).parent
    source = b"".join(path.read_bytes() for path in sorted(here.glob("*.py")))
    name = f"kernels-{hashlib.sha256(source).hexdigest()[:16]}"
    users = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    parents = [os.environ.get("NUMBA_CACHE_DIR"), here / "__pycache__", Path(users, "fedkanecoc")]
    for parent in filter(None, parents):
        with suppress(OSError):
            folder = Path(parent, name)
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return str(folder)
    return ""
