"""Seeding code that draws from global random generators, as dropout layers do.

All threads of a process share those generators, so a thread holds a lock while it uses them.
"""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

_lock = threading.RLock()


class GlobalDraws:
    """Gives each `seeded` block its own seed from `rng`, for torch, NumPy and Python alike.

    If the first block draws nothing, later ones run without the lock, so that clients which need
    no random numbers train side by side. Without `may_draw`, even the first one does.
    """

    def __init__(
        self, rng: np.random.Generator, device: torch.device, may_draw: bool = True
    ) -> None:
        self.rng = rng
        self.torch_generators = [torch.default_generator]
        if device.type == "cuda":
            self.torch_generators.append(torch.cuda.default_generators[device.index or 0])
        self.are_used = may_draw

    @contextmanager
    def seeded(self) -> Iterator[None]:
        """Afterwards the generators are as the calling program left them."""
        if not self.are_used:
            yield
            return
        with _lock:
            callers_states = self._states()
            self._seed(int(self.rng.integers(2**32)))
            before = self._fingerprint()
            try:
                yield
                self.are_used = self._fingerprint() != before
            finally:
                self._restore(*callers_states)

    def _seed(self, seed: int) -> None:
        random.seed(seed)
        np.random.seed(seed)
        for generator in self.torch_generators:
            generator.manual_seed(seed)

    def _states(self) -> tuple[Any, Any, list[torch.Tensor]]:
        of_torch = [generator.get_state() for generator in self.torch_generators]
        return random.getstate(), np.random.get_state(), of_torch

    def _fingerprint(self) -> tuple[Any, ...]:
        of_python, (_, numpy_keys, numpy_place, *_), of_torch = self._states()
        return of_python, numpy_keys.tobytes(), numpy_place, [s.numpy().tobytes() for s in of_torch]

    def _restore(self, of_python: Any, of_numpy: Any, of_torch: list[torch.Tensor]) -> None:
        random.setstate(of_python)
        np.random.set_state(of_numpy)
        for generator, state in zip(self.torch_generators, of_torch, strict=True):
            generator.set_state(state)
