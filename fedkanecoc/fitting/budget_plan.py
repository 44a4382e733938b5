"""How a private run divides its budget among its queries."""

from dataclasses import replace

from fedkanecoc.federation.base import Federation
from fedkanecoc.models.model import Model
from fedkanecoc.queries.private import NoisySums, OfAllRows

# For each time that a query is asked, its share before all are scaled to sum to 1.
Shares = dict[type[OfAllRows], list[float]]


class BudgetPlan:
    """Asks each query with its share of the budget. The last one spends all but `reserve`, which
    is a share like the others. `sharers` clients make up one noise."""

    def __init__(
        self, model: Model, federation: Federation, shares: Shares, sharers: int, reserve: float = 0
    ) -> None:
        self.model, self.federation = model, federation
        self.sharers, self.reserve = sharers, reserve
        self.shares_left = {kind: list(own) for kind, own in shares.items()}

    def times_left(self, kind: type[OfAllRows]) -> int:
        return len(self.shares_left[kind])

    def ask(self, query: OfAllRows) -> NoisySums:
        left = sum(map(sum, self.shares_left.values())) + self.reserve
        share = min(1, self.shares_left[type(query)].pop() / left)
        query = replace(query, budget_share=share, sharers=self.sharers)
        return self.federation.total(query, self.model)
