"""What a round costs under the strategies that change the clients' steps."""

import tempfile
from functools import partial
from statistics import median
from typing import Any

from benchmarks.measure import alternate, show_medians, steps_of
from simulations.api import simulate

# The first round is not timed. The second holds a checkpoint, which for a large model takes long.
_CASES: dict[str, dict[str, Any]] = {
    "the default, 10 clients": {"rounds": 10},
    "the default, 100 clients": {"clients": 100, "rounds": 10},
    "paper-fedavg, 10 clients": {"source": "paper-fedavg", "rounds": 4},
    "cnn, 10 clients": {"model": "cnn", "rounds": 2, "local_steps": 10},
}


def strategies() -> None:
    """FedAvg stands on the right, so that a ratio says how many times as long a round takes."""
    for work, settings in _CASES.items():
        fedprox, scaffold, fedavg = alternate(
            *(partial(_round_seconds, name, settings) for name in ("fedprox", "scaffold", "fedavg"))
        )
        show_medians(f"A round of {work}: FedProx, FedAvg", fedprox, fedavg)
        show_medians(f"A round of {work}: SCAFFOLD, FedAvg", scaffold, fedavg)


def _round_seconds(strategy: str, settings: dict[str, Any]) -> float:
    """In this process, which spares each run its imports."""
    with tempfile.TemporaryDirectory() as out:
        simulate(out=out, quiet=True, device="cpu", strategy=strategy, **settings)
        return median(steps_of(out))
