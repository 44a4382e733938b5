"""Compiling kernels."""

from collections.abc import Callable
from typing import Any

from numba import config, njit

from fedkanecoc.kernels.folder import kernels_folder


def kernel(**options: Any) -> Any:
    """A decorator: `njit` with these options, and without the interpreter lock."""

    def decorate(function: Callable[..., Any]) -> Any:
        # Numba reads this once for each function, so the caller's own keep their folder.
        callers_folder, config.CACHE_DIR = config.CACHE_DIR, kernels_folder()
        try:
            return njit(cache=bool(config.CACHE_DIR), nogil=True, **options)(function)
        finally:
            config.CACHE_DIR = callers_folder

    return decorate
