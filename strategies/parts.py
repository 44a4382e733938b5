"""From the settings `strategy` and `aggregator` to the parts of federated averaging."""

from dataclasses import replace
from functools import partial

from fedkanecoc import plugins
from fedkanecoc.algorithms.aggregation import RunningMean
from fedkanecoc.algorithms.parts import Parts
from fedkanecoc.errors import RunError
from fedkanecoc.settings import Settings
from fedkanecoc.training.objectives import Objective
from strategies import STRATEGIES
from strategies.fedopt import momentum
from strategies.robust import RULES, RobustAggregator

__all__ = ["Parts", "make_parts"]


def make_parts(settings: Settings) -> Parts:
    """`settings` should be as `with_auto_resolved` gives them."""
    parts = _call_strategy(settings)
    if settings.server_momentum not in (0, "auto") and not parts.rule:
        parts = replace(parts, rule=momentum(float(settings.server_momentum)))
    if settings.aggregator not in RULES:
        return parts
    if parts.shares_memory:
        raise RunError(
            f"aggregator: {settings.strategy} averages the clients' memories, through which a "
            "bad client could still steer the model."
        )
    if parts.aggregator is not RunningMean:
        raise RunError(f"aggregator: {settings.strategy} has an aggregator of its own.")
    robust = partial(RobustAggregator, RULES[settings.aggregator], settings.bad_share)
    return replace(parts, aggregator=robust, statistics_aggregator=robust)


def _call_strategy(settings: Settings) -> Parts:
    strategy = plugins.load(STRATEGIES.get(settings.strategy, settings.strategy))
    with plugins.blaming(f"strategy: {settings.strategy} should take the settings and give Parts"):
        parts = strategy(settings, **settings.options_of(strategy))
        if not isinstance(parts, Parts):
            raise RunError(f"it gave {type(parts).__name__}")
        kind = parts.objective_class
        if kind and not (isinstance(kind, type) and issubclass(kind, Objective)):
            raise RunError("its objective should be a subclass of Objective, and not an instance")
        is_in_a_file = not settings.strategy.startswith(plugins.IN_MEMORY)
        if kind and is_in_a_file and "<locals>" in kind.__qualname__:
            raise RunError(
                "its objective should be at the top level of a file, where clients can find it; "
                "pass values to it with functools.partial"
            )
    return parts
