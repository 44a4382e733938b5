"""What a client may spend, and what it has spent.

A Gaussian answer costs (sensitivity / noise)². Costs add up exactly, also when each query
depends on earlier answers (Dong, Roth and Su, Gaussian differential privacy). Opacus turns their
total into epsilon.
"""

import logging
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock
from scipy.optimize import brentq

from fedkanecoc.errors import RunError
from fedkanecoc.storage import write_whole

_NOTHING = 1e-9  # of a budget: what rounding leaves


@cache
def budget_for(epsilon: float, delta: float) -> float:
    """0 for the epsilon 0, which stands for a run that is not private."""
    if not epsilon:
        return 0
    mu = brentq(
        lambda mu: _accountant().delta_eps_mu(eps=epsilon, mu=mu) - delta, 1e-9, 100, xtol=1e-15
    )
    return mu**2 * (1 - _NOTHING)


def epsilon_of(cost: float, delta: float) -> float:
    if not cost or _accountant().delta_eps_mu(eps=0, mu=cost**0.5) <= delta:
        return 0
    return float(_accountant().eps_from_mu(mu=cost**0.5, delta=delta))


def spend(ledger: Path, budget: float, share: float) -> tuple[float, float]:
    """Takes a share of what is left, and has that on the disk before it returns. So a query
    that is asked again is paid for again, and no series of querys passes the budget.
    Gives the cost, and the total so far."""
    if not 0 < share <= 1:
        raise RunError(f"it was asked for the share {share} of its privacy budget")
    with FileLock(ledger.with_suffix(".lock")):
        spent = float(ledger.read_text()) if ledger.exists() else 0.0
        if not 0 <= spent < budget * (1 - _NOTHING):
            raise RunError("its privacy budget for this run is used up")
        cost = (budget - spent) * share
        spent = min(spent + cost, budget)
        write_whole(ledger, repr(spent).encode())
    return cost, spent


@cache
def _accountant() -> Any:
    """Importing Opacus configures the program's logging, unless that has a handler already."""
    placeholder = logging.NullHandler()
    logging.root.addHandler(placeholder)
    try:
        from opacus.accountants.analysis import gdp
    finally:
        logging.root.removeHandler(placeholder)
    return gdp
