"""A run's state after a step. The last two are kept, so that a damaged one loses little."""

import json
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fedkanecoc.errors import RunError
from fedkanecoc.sealed import read_sealed, write_sealed
from fedkanecoc.settings import Settings
from simulations.migration import checkpoint_of_format_1
from simulations.run_folder import RunFolder

FORMAT = 2

_LOGS = ("metrics.csv", "predictions.csv")  # grow by rows, and are cut back on resuming
_WORK_PER_SAVE = 50  # in time, which keeps saving to 2% of a run


@dataclass
class Checkpoint:
    facts: dict[str, Any] = field(default_factory=dict)  # JSON
    tensors: dict[str, Tensor] = field(default_factory=dict)


class Checkpoints:
    """`flush` puts on disk whatever else a checkpoint relies on."""

    def __init__(self, folder: RunFolder, flush: Callable[[], None] = lambda: None) -> None:
        self.folder, self.flush, self.number, self._next = folder, flush, 0, 0.0

    def restore(self, settings: Settings, note: Callable[[str], None]) -> Checkpoint:
        """The newest that is whole, or an empty one. The folder's logs go back to it."""
        checkpoint, sizes = Checkpoint(), dict.fromkeys(_LOGS, 0)
        for number in sorted(self._numbers(), reverse=True):
            if tensors := read_sealed(self._path(number)):
                header = json.loads(tensors.pop("header").numpy().tobytes())
                if header["format"] > FORMAT:
                    raise RunError(f"{self._path(number)} has a newer format; upgrade fedkanecoc.")
                if all(size >= header["sizes"][name] for name, size in self._sizes().items()):
                    self.number, sizes = number, header["sizes"]
                    checkpoint = Checkpoint(header["facts"], tensors)
                    if header["format"] == 1:
                        migrated = checkpoint_of_format_1(header["facts"], tensors, settings)
                        checkpoint = Checkpoint(*migrated)
                    break
            note(f"{self._path(number)} is damaged, so the run goes on from before it.")
        for name, size in self._sizes().items():
            if size:
                os.truncate(self.folder.path / name, sizes[name])
        return checkpoint

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._next

    def save(self, facts: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
        started, sizes = time.monotonic(), self._sizes()
        self.flush()
        for name in filter(sizes.get, sizes):
            with (self.folder.path / name).open("ab") as log:
                os.fsync(log.fileno())
        header = json.dumps({"format": FORMAT, "sizes": sizes, "facts": facts}).encode()
        as_tensor = torch.frombuffer(bytearray(header), dtype=torch.uint8)
        write_sealed(self._path(self.number + 1), {**tensors, "header": as_tensor})
        self.number += 1
        for number in set(self._numbers()) - {self.number - 1, self.number}:
            self._path(number).unlink()
        self._next = time.monotonic() + _WORK_PER_SAVE * (time.monotonic() - started)

    def _path(self, number: int) -> Path:
        return self.folder.state / f"{number}.checkpoint"

    def _numbers(self) -> list[int]:
        paths = self.folder.state.glob("*.checkpoint")
        return [int(path.stem) for path in paths if path.stem.isdecimal()]

    def _sizes(self) -> dict[str, int]:
        paths = {name: self.folder.path / name for name in _LOGS}
        return {name: path.stat().st_size if path.exists() else 0 for name, path in paths.items()}
