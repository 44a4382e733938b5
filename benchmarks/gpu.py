"""On a GPU: cohorts against one client after another, and the paper's epoch."""

import tempfile
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from benchmarks import epochs
from benchmarks.measure import Unavailable, alternate, show_medians, show_ratio, steps_of
from fedkanecoc.federation.in_process import InProcessFederation
from simulations.api import simulate

_CLIENTS, _ROUNDS = 1000, 6  # the first round is not timed
_CASES: dict[str, dict[str, Any]] = {
    "the default": {},
    "cnn, single steps": {"model": "cnn", "strategy": "fedadam", "local_steps": 1},
    "cnn, whole epochs": {"model": "cnn", "batch_size": 8},
}


class _OneAfterAnother(InProcessFederation):
    """Each client gets a request of its own, and sends a reply."""

    def __enter__(self) -> "_OneAfterAnother":
        self.has_cohorts = False
        return self


def gpu() -> None:
    """The rounds of a run, after its first, are the repeats."""
    if not torch.cuda.is_available():
        raise Unavailable("torch sees no GPU")
    for work, settings in _CASES.items():
        _train(settings | {"dataset": "digits", "clients": 100})  # which loads the GPU's kernels
        with patch("simulations.build.InProcessFederation", _OneAfterAnother):
            their_rounds, their_total = _train(settings | {"workers": 1})
        our_rounds, our_total = _train(settings)
        show_medians(f"A round of {work}, {_CLIENTS:,} clients", their_rounds, our_rounds)
        show_ratio(f"All of that training, with {_ROUNDS} rounds; once", their_total, our_total)

    paper = epochs.paper_settings({"device": "cuda"})
    times = alternate(epochs.stacked_epochs(paper), epochs.our_epochs(paper))
    show_medians("An epoch of paper-ecoc: stacked in plain torch", *times)


def _train(settings: dict[str, Any]) -> tuple[list[float], float]:
    """The seconds of each round after the first, and of all training."""
    with tempfile.TemporaryDirectory() as out:
        settings = {"clients": _CLIENTS, "rounds": _ROUNDS, "device": "cuda"} | settings
        run = simulate(out=Path(out), quiet=True, **settings)
        return steps_of(out), run.result["train_seconds"]
