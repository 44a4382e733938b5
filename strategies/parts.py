"""A strategy as three small parts, and the parts that each name stands for."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from fedkanecoc import plugins
from fedkanecoc.errors import RunError
from fedkanecoc.fitting.step_sizes import USUAL_MOMENTUM, WITH_MOMENTUM, with_step_sizes
from fedkanecoc.models.classifier import Weights
from fedkanecoc.settings import Settings
from fedkanecoc.training.objectives import Objective, Proximal, Scaffold
from strategies.aggregation import Aggregator, RunningMean
from strategies.robust import RULES, RobustAggregator
from strategies.server_optimizers import Rule, adam, momentum, yogi


@dataclass(frozen=True)
class Parts:
    """The defaults are plain FedAvg."""

    objective: type[Objective] | None = None  # what clients add to their loss
    aggregator: Callable[[Weights], Aggregator] = RunningMean  # made from each round's model
    rule: Rule | None = None  # the server's step


def make_parts(settings: Settings) -> Parts:
    parts = _named_parts(with_step_sizes(settings, None))
    if rule := RULES.get(settings.aggregator):
        if parts.objective and parts.objective.remembers:
            raise RunError(
                f"aggregator: {settings.strategy} averages the clients' memories, through which a "
                "bad client could still steer the model."
            )
        return replace(parts, aggregator=partial(RobustAggregator, rule, settings.bad_share))
    return parts


def _named_parts(settings: Settings) -> Parts:
    name, beta = settings.strategy, settings.server_momentum
    if ":" in name:
        return _own_parts(settings)
    if beta == "auto":
        beta = USUAL_MOMENTUM if name in WITH_MOMENTUM else 0
    if adaptive := {"fedadam": adam, "fedyogi": yogi}.get(name):
        return Parts(rule=adaptive(float(settings.server_rate), beta))
    objective = {"fedprox": Proximal, "scaffold": Scaffold}.get(name)
    return Parts(objective, rule=momentum(beta) if beta else None)


def _own_parts(settings: Settings) -> Parts:
    make = plugins.load(settings.strategy)
    wanted = f"strategy: {settings.strategy} should take the settings and return Parts"
    try:
        parts = make(settings)
    except Exception as error:
        raise RunError(f"{wanted}, but raised {type(error).__name__}: {error}") from error
    if not isinstance(parts, Parts):
        raise RunError(f"{wanted}, not {type(parts).__name__}.")
    return parts
