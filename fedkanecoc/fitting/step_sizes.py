"""How far to step from the closed form, given the curvature of the loss there.

The closed form is already near the best model. Steps can refine it, but long ones overfit, or
follow the class mix of whichever clients were heard last. The shares below were chosen on the
validation splits of `benchmarks/rounds.py --tune`.
"""

from math import ceil, sqrt
from typing import NamedTuple

from fedkanecoc.fitting.ridge import Fit
from fedkanecoc.settings import Settings, sample_size

USUAL_MOMENTUM = 0.9
WITH_MOMENTUM = ("fedavgm", "fedadam", "fedyogi")

_SERVER_RATE, _REFINING_SERVER_RATE = 0.1, 1e-3
_LOGISTIC_CURVATURE = 1 / 4  # the most that the loss has, in a logit
_NEWTON_SHARE = 0.1  # of a Newton step along the steepest direction, that one step or round takes
_FLATTEST_SHARE = 0.003  # the same for the flattest direction, and all steps together
_ROUNDS_TO_SETTLE = 20  # in fewer, the rounds' errors do not average out
_MEMORIES_PER_RUN = 6  # the momentum forgets this often, or the last round would still be moving


class StepSizes(NamedTuple):
    learning_rate: float  # of SGD
    momentum: float  # the server's


def derive_step_sizes(fit: Fit, settings: Settings) -> StepSizes:
    steepest = _LOGISTIC_CURVATURE * fit.top_eigenvalue / fit.rows
    flattest = _LOGISTIC_CURVATURE * fit.penalty / fit.rows
    # Where the fit explains little its logits are small, and a small shift changes the class.
    longest = _NEWTON_SHARE * max(fit.explained, 1e-3) ** 2 / steepest
    in_all = _FLATTEST_SHARE / flattest
    if settings.mode != "federated":
        steps = settings.epochs * ceil(fit.rows / settings.batch_size)
        return StepSizes(min(longest, in_all / steps), 0.0)

    sampled = sample_size(settings.clients, settings.participation)
    heard = (sampled - settings.outages(sampled)[1]) / settings.clients
    longest *= heard**2 * min(1, settings.rounds / _ROUNDS_TO_SETTLE)
    round_length = min(longest, in_all / settings.rounds)
    local_steps = settings.local_epochs * max(1, fit.rows / settings.clients / settings.batch_size)
    momentum = _momentum(steepest / flattest, settings)
    return StepSizes(round_length * (1 - momentum) / local_steps, momentum)


def _momentum(condition_number: float, settings: Settings) -> float:
    if settings.server_momentum != "auto":
        return settings.server_momentum
    if settings.strategy not in WITH_MOMENTUM:
        return 0.0
    heavy_ball = ((sqrt(condition_number) - 1) / (sqrt(condition_number) + 1)) ** 2  # Polyak's
    return max(0.0, min(heavy_ball, USUAL_MOMENTUM, 1 - _MEMORIES_PER_RUN / settings.rounds))


def with_step_sizes(settings: Settings, derived: StepSizes | None) -> Settings:
    """The settings with a number for `server-rate`, and for each `auto` that the closed form has
    `derived`."""
    numbers = {"server_rate": _REFINING_SERVER_RATE if derived else _SERVER_RATE}
    if derived and settings.optimizer != "adam":
        numbers["learning_rate"] = derived.learning_rate
    if derived and settings.strategy in WITH_MOMENTUM:
        numbers["server_momentum"] = derived.momentum
    return settings.model_copy(
        update={name: value for name, value in numbers.items() if getattr(settings, name) == "auto"}
    )
