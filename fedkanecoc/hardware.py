"""Where and how torch computes."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, partial, wraps
from typing import Any, TypeVar, cast

import torch
from torch.backends import cudnn

from fedkanecoc.errors import RunError

Function = TypeVar("Function", bound=Callable[..., Any])

# How to read each, how to write it, and its standard value.
_PROCESS_DEFAULTS: list[tuple[Callable[[], Any], Callable[[Any], None], Any]] = [
    (torch.get_num_threads, torch.set_num_threads, 1),
    (torch.get_default_dtype, torch.set_default_dtype, torch.float32),
    (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "highest"),
    *(
        (partial(getattr, cudnn, name), partial(setattr, cudnn, name), standard)
        for name, standard in {"deterministic": True, "benchmark": False}.items()
    ),
]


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
def standard_torch() -> Iterator[None]:
    """Torch as the product expects it, whatever defaults the calling program has set. They are
    put back afterwards.

    An operation gets one thread. Threaded products round differently for each thread count, so
    all parallel work is in fixed pieces (clients, groups of bits) that take one thread each.
    """
    with ExitStack() as stack:
        for read, write, standard in _PROCESS_DEFAULTS:
            callers = read()
            if callers != standard:
                stack.callback(write, callers)
                write(standard)
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        for device_type in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(device_type, enabled=False))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        yield


def threads(count: int) -> ThreadPoolExecutor:
    """A new thread takes up torch's thread count only once it has asked for it."""
    return ThreadPoolExecutor(count, initializer=torch.get_num_threads)


def cached_tensors(make: Function) -> Function:
    """As `functools.cache`, except under `torch.export`, whose tensors hold no numbers."""
    remembered = cache(make)

    @wraps(make)
    def call(*arguments: Any) -> Any:
        return make(*arguments) if torch.compiler.is_exporting() else remembered(*arguments)

    return cast(Function, call)
