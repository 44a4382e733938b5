"""A strategy is federated averaging with some of its parts exchanged."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fedkanecoc.algorithms.aggregation import Aggregator, NormalizedMean, RunningMean
from fedkanecoc.algorithms.sampling import Sampler, uniform
from fedkanecoc.algorithms.server_step import Rule
from fedkanecoc.models.model import Weights
from fedkanecoc.training.objectives import Objective


@dataclass(frozen=True)
class Parts:
    """The defaults are plain FedAvg.

    Attributes:
        objective: What clients minimise, if not the model's plain loss: a subclass of `Objective`,
            or a `functools.partial` of one with numbers or text as keywords.
        aggregator: Is made from each round's weights, and combines the clients' updates.
        rule: The server's step, from the change that the aggregate makes.
        sampler: Chooses each round's clients.
        statistics_aggregator: Combines BatchNorm's running statistics, which no rule touches.
    """

    objective: Callable[..., Objective] | None = None
    aggregator: Callable[[Weights], Aggregator] = RunningMean
    rule: Rule | None = None
    sampler: Sampler = uniform
    statistics_aggregator: Callable[[Weights], Aggregator] = RunningMean

    @property
    def objective_class(self) -> type[Objective] | None:
        kind: Any = getattr(self.objective, "func", self.objective)
        return kind

    @property
    def objective_options(self) -> dict[str, Any]:
        return getattr(self.objective, "keywords", {})

    @property
    def needs_single_updates(self) -> bool:
        """Whether a total of the updates is not enough for these parts."""
        is_mean = self.aggregator in (RunningMean, NormalizedMean)
        return not (
            is_mean and self.statistics_aggregator is RunningMean and self.sampler is uniform
        )

    @property
    def remembers(self) -> bool:
        return bool(self.objective_class and self.objective_class.remembers)

    @property
    def shares_memory(self) -> bool:
        return bool(self.remembers and self.objective_class and self.objective_class.shares_memory)
