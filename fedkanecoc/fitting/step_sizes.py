"""How far to step from the closed form, given the curvature of the loss there.

The closed form is already near the best model. Steps can refine it, but long ones overfit, or
follow the class mix of whichever clients were heard last. The shares below were chosen on the
validation splits of `benchmarks/rounds.py --tune`.
"""

from math import ceil, sqrt
from typing import NamedTuple

from fedkanecoc.fitting.ridge import Fit

USUAL_MOMENTUM = 0.9

_LOGISTIC_CURVATURE = 1 / 4  # the most that the loss has, in a logit
_NEWTON_SHARE = 0.1  # of a Newton step along the steepest direction, that one step or round takes
_FLATTEST_SHARE = 0.003  # the same for the flattest direction, and all steps together
_ENOUGH_ROWS = 1000  # from fewer, much of what steps learn is noise
_ROUNDS_TO_SETTLE = 20  # in fewer, the rounds' errors do not average out
_MEMORIES_PER_RUN = 6  # the momentum forgets this often, or the last round would still be moving


class StepSizes(NamedTuple):
    learning_rate: float  # of SGD
    momentum: float  # the server's


def step_sizes_for_epochs(fit: Fit, *, epochs: int, batch_size: int) -> StepSizes:
    longest, in_all = _limits(fit)
    return StepSizes(min(longest, in_all / (epochs * ceil(fit.rows / batch_size))), 0.0)


def step_sizes_for_rounds(
    fit: Fit, *, rounds: int, heard_share: float, local_steps: float, momentum: float | None
) -> StepSizes:
    """Derive the clients' learning rate, and the server's momentum if that is None.

    `heard_share` is the share of the clients whose update arrives in a round, and `local_steps`
    what an average client takes in one.
    """
    longest, in_all = _limits(fit)
    longest *= heard_share**2 * min(1, rounds / _ROUNDS_TO_SETTLE)
    if momentum is None:
        steepest, flattest = _curvatures(fit)
        root = sqrt(steepest / flattest)
        heavy_ball = ((root - 1) / (root + 1)) ** 2  # Polyak's
        momentum = max(0.0, min(heavy_ball, USUAL_MOMENTUM, 1 - _MEMORIES_PER_RUN / rounds))
    return StepSizes(min(longest, in_all / rounds) * (1 - momentum) / local_steps, momentum)


def _limits(fit: Fit) -> tuple[float, float]:
    """On the length of one step, and on that of all steps together."""
    steepest, flattest = _curvatures(fit)
    # Where the fit explains little its logits are small, and a small shift changes the class.
    longest = _NEWTON_SHARE * max(fit.explained, 1e-3) ** 2 / steepest
    trust = min(1, fit.rows / _ENOUGH_ROWS)
    return trust * longest, trust * _FLATTEST_SHARE / flattest


def _curvatures(fit: Fit) -> tuple[float, float]:
    """Of the loss, along its steepest and its flattest direction."""
    steepest = _LOGISTIC_CURVATURE * fit.top_eigenvalue / fit.rows
    return steepest, _LOGISTIC_CURVATURE * fit.penalty / fit.rows
