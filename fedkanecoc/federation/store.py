"""What a client keeps from one query to the next."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from fedkanecoc.errors import RunError
from fedkanecoc.sealed import read_sealed, write_sealed
from fedkanecoc.tensors import Tensors


@dataclass
class Store:
    """Named sets of tensors. They are held in memory, and also in `folder` if there is one, where
    they outlast a crash. A failure to write raises `error_type`."""

    folder: Path | None = None
    error_type: type[RunError] = RunError
    in_memory: dict[str, Tensors] = field(default_factory=dict)

    def read(self, name: str) -> Tensors | None:
        if name in self.in_memory:
            return self.in_memory[name]
        return read_sealed(self.folder / name) if self.folder else None

    def write(self, name: str, tensors: Tensors) -> None:
        self.in_memory[name] = tensors
        if self.folder:
            with self.writing() as folder:
                write_sealed(folder / name, tensors)

    def files(self, prefix: str) -> list[Path]:
        return list(self.folder.glob(f"{prefix}*")) if self.folder else []

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Gives the folder, which is made only once it is needed."""
        assert self.folder
        try:
            self.folder.mkdir(exist_ok=True)
            yield self.folder
        except OSError as error:
            message = f"it cannot write what it must remember: {error.strerror}"
            raise self.error_type(message) from error
