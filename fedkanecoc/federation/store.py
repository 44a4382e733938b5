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

    def write_soon(self, name: str, tensors: Tensors) -> None:
        """For what is of use after a crash only if a checkpoint refers to it."""
        self.write(name, tensors)

    def flush(self) -> None:
        """Before a checkpoint."""

    def file_names(self, prefix: str) -> list[str]:
        return [file.name for file in self.folder.glob(f"{prefix}*")] if self.folder else []

    def delete_file(self, name: str) -> None:
        assert self.folder
        (self.folder / name).unlink(missing_ok=True)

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


@dataclass
class DeferredStore(Store):
    """For a client in the server's own process, which can be told when a checkpoint is taken.
    Writing its memory in every round would take longer than its training."""

    _unsaved: set[str] = field(default_factory=set)
    _listed: dict[str, list[str]] = field(default_factory=dict)  # file names, by prefix

    def write_soon(self, name: str, tensors: Tensors) -> None:
        self.in_memory[name] = tensors
        self._unsaved.add(name)

    def flush(self) -> None:
        for name in self._unsaved & self.in_memory.keys():
            self.write(name, self.in_memory[name])
        self._unsaved.clear()
        self._listed.clear()

    def file_names(self, prefix: str) -> list[str]:
        if prefix not in self._listed:
            self._listed[prefix] = super().file_names(prefix)
        return self._listed[prefix]

    def delete_file(self, name: str) -> None:
        super().delete_file(name)
        self._listed.clear()
