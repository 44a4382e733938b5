"""A run's rows of metrics as TensorBoard events."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fedkanecoc.errors import RunError

Log = Callable[[Mapping[str, Any]], None]


def check_tensorboard() -> None:
    if not find_spec("tensorboard"):
        raise RunError("tensorboard: it is not installed. Run: pip install tensorboard")


@contextmanager
def tensorboard_log(folder: Path, first: int) -> Iterator[Log]:
    from torch.utils.tensorboard import SummaryWriter

    def log(row: Mapping[str, Any]) -> None:
        (_, step), *facts = row.items()
        for name, value in facts:
            if value is not None:
                writer.add_scalar(name, value, step)

    with SummaryWriter(str(folder), purge_step=first, flush_secs=5) as writer:
        yield log
