"""What a client may spend, and its ledger of what it has spent.

Each payment is on the disk before its answer leaves. So a query that is asked again is paid for
again, and no series of queries passes the budget.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from fedkanecoc.errors import RunError
from fedkanecoc.privacy.accounting import ROUNDING, NoisyRounds, budget_for, epsilon_of
from fedkanecoc.storage import write_whole

_COST, _ROUNDS, _LOCK = "privacy.txt", "privacy-rounds.json", "privacy.lock"
_USED_UP = "its privacy budget for this run is used up"


class Allowance(NamedTuple):
    epsilon: float
    delta: float


@dataclass(frozen=True)
class Budget:
    """Each method takes the run's folder, in which its ledger lies.

    Attributes:
        of_run: What this run may spend.
        of_all_runs: What all runs with a ledger beside this one's may spend, if that is limited.
    """

    of_run: Allowance
    of_all_runs: Allowance | None = None

    def spend(self, folder: Path, share: float) -> float:
        """Pay this share of what is left for a Gaussian answer. Gives the cost."""
        if not 0 < share <= 1:
            raise RunError(f"it was asked for the share {share} of its privacy budget")
        with self._lock(folder):
            budget, spent = budget_for(*self.of_run), _cost_in(folder)
            if (folder / _ROUNDS).exists() or not 0 <= spent < budget * (1 - ROUNDING):
                raise RunError(_USED_UP)
            self._check_all_runs(folder, budget, [])  # a run that cannot finish spends nothing
            cost = (budget - spent) * share
            write_whole(folder / _COST, repr(min(spent + cost, budget)).encode())
        return cost

    def take_round(self, folder: Path, rounds: NoisyRounds) -> None:
        """The first round pays for all, and the others are counted."""
        with self._lock(folder):
            paid, taken = _rounds_in(folder)
            if not paid:
                self._check_rounds(folder, rounds)
            elif paid != [rounds] or taken >= rounds.steps:
                raise RunError(_USED_UP)
            write_whole(folder / _ROUNDS, json.dumps([rounds, taken + 1]).encode())

    def _check_rounds(self, folder: Path, rounds: NoisyRounds) -> None:
        noise, rate, steps = rounds
        cost, (epsilon, delta) = _cost_in(folder), self.of_run
        is_possible = 0 < noise < float("inf") and 0 < rate <= 1 and steps > 0
        if not (is_possible and epsilon_of(cost, delta, [rounds]) <= epsilon):
            raise RunError("those rounds would cost more than its privacy budget")
        self._check_all_runs(folder, cost, [rounds])

    def _check_all_runs(self, folder: Path, cost: float, rounds: Iterable[NoisyRounds]) -> None:
        """`cost` and `rounds` are this run's."""
        if not self.of_all_runs:
            return
        others = sorted(set(filter(Path.is_dir, folder.parent.iterdir())) - {folder})
        cost += sum(map(_cost_in, others))
        rounds = [*rounds, *(paid for other in others for paid in _rounds_in(other)[0])]
        epsilon, delta = self.of_all_runs
        if not epsilon_of(cost, delta, rounds) <= epsilon:
            raise RunError(
                f"with its earlier runs, this one would pass its dp-epsilon of {epsilon:g} at the "
                f"dp-delta {delta:g}"
            )

    def _lock(self, folder: Path) -> FileLock:
        return FileLock((folder.parent if self.of_all_runs else folder) / _LOCK)


def _cost_in(folder: Path) -> float:
    return float((folder / _COST).read_text()) if (folder / _COST).exists() else 0.0


def _rounds_in(folder: Path) -> tuple[list[NoisyRounds], int]:
    """The rounds that were paid for, if any, and how many of them have been taken."""
    if not (folder / _ROUNDS).exists():
        return [], 0
    rounds, taken = json.loads((folder / _ROUNDS).read_text())
    return [NoisyRounds(*rounds)], taken
