"""Where and how torch computes."""

import ctypes
import platform
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch

from fedkanecoc.errors import RunError

_M_TOP_PAD, _M_MMAP_THRESHOLD = -2, -3  # from malloc.h


def pick_device(name: str, client: int = 0) -> torch.device:
    """Clients take turns at the GPUs that this process sees: under Ray, the one it was given."""
    if name == "cpu":
        return torch.device("cpu")
    if name == "cuda" and not torch.cuda.is_available():
        raise RunError("device: cuda was asked for, but torch sees no GPU in this process.")
    if not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cuda", client % torch.cuda.device_count())


@contextmanager
def one_thread_per_operation() -> Iterator[None]:
    """Threaded products round differently for each thread count, so all parallel work is in
    fixed pieces (clients, groups of bits) that take one thread each."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def threads(count: int) -> ThreadPoolExecutor:
    """A new thread takes up torch's thread count only once it has asked for it."""
    return ThreadPoolExecutor(count, initializer=torch.get_num_threads)


def reuse_freed_memory() -> None:
    """glibc returns each freed message to the system, and the next one pays for its pages again:
    a tenth of a round of many small clients. This has it keep 64 MB at hand per thread."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_TOP_PAD, 2**26)
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 2**25)
