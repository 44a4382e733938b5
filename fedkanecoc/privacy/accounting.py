"""From noise to epsilon, with Opacus's accountants.

A Gaussian answer costs (sensitivity / noise)². Costs add up exactly, also when each query depends
on earlier answers (Dong, Roth and Su, Gaussian differential privacy). Rounds on sampled rows have
no such formula, and are composed numerically (Gopi, Lee and Wutschitz 2021).
"""

import logging
import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

ROUNDING = 1e-9  # of a budget

_NUMERICAL_ERROR = 0.01  # of epsilon, as a share; the accountant adds it to what it reports
_NOISE_PRECISION = 1.01


class NoisyRounds(NamedTuple):
    noise_multiplier: float  # the noise's standard deviation over the bound on a row's gradient
    sample_rate: float  # each row's chance of being in a round
    steps: int


@cache
def budget_for(epsilon: float, delta: float) -> float:
    """The most that Gaussian answers may cost."""
    from scipy.optimize import brentq

    delta_of = _accountants().analysis.gdp.delta_eps_mu
    mu = brentq(lambda mu: delta_of(eps=epsilon, mu=mu) - delta, 1e-9, 100, xtol=1e-15)
    return mu**2 * (1 - ROUNDING)


def epsilon_of(cost: float, delta: float, rounds: Sequence[NoisyRounds] = ()) -> float:
    """Of Gaussian answers that cost so much, and of these rounds."""
    if rounds:
        return _numerical_epsilon(cost, delta, tuple(rounds))
    gaussian = _accountants().analysis.gdp
    if not cost or gaussian.delta_eps_mu(eps=0, mu=cost**0.5) <= delta:
        return 0
    return float(gaussian.eps_from_mu(mu=cost**0.5, delta=delta))


@cache
def plan_rounds(
    epsilon: float, delta: float, cost: float, sample_rate: float, steps: int
) -> NoisyRounds:
    """With the least noise that keeps to epsilon, after Gaussian answers that cost so much."""

    def is_enough(noise: float) -> bool:
        return epsilon_of(cost, delta, [NoisyRounds(noise, sample_rate, steps)]) <= epsilon

    # The search comes down from enough noise, since the accountant is slow at a large epsilon.
    high = (steps / (budget_for(epsilon, delta) - cost)) ** 0.5 * 1.1
    while is_enough(high / 2):
        high /= 2
    low = high / 2
    while high / low > _NOISE_PRECISION:
        middle = (low * high) ** 0.5
        low, high = (low, middle) if is_enough(middle) else (middle, high)
    return NoisyRounds(high, sample_rate, steps)


@cache
def _numerical_epsilon(cost: float, delta: float, rounds: tuple[NoisyRounds, ...]) -> float:
    history = [*rounds, NoisyRounds(cost**-0.5, 1, 1)] if cost else list(rounds)
    rough, exact = _accountants().RDPAccountant(), _accountants().PRVAccountant()
    rough.history = exact.history = history
    with warnings.catch_warnings(action="ignore"):  # about orders, and the logarithm of a rate of 1
        upper = float(rough.get_epsilon(delta))
        return min(upper, float(exact.get_epsilon(delta, eps_error=_NUMERICAL_ERROR * upper)))


@cache
def _accountants() -> Any:
    """Importing Opacus configures the program's logging, unless that has a handler already."""
    placeholder = logging.NullHandler()
    logging.root.addHandler(placeholder)
    try:
        from opacus import accountants
    finally:
        logging.root.removeHandler(placeholder)
    return accountants
