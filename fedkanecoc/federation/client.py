"""A client: its rows, and what it remembers. It lasts for the run."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, TypeVar

import torch

from fedkanecoc.errors import RunError
from fedkanecoc.federation.shard import Shard
from fedkanecoc.federation.store import Store
from fedkanecoc.models.model import Model

if TYPE_CHECKING:
    from fedkanecoc.federation.query import Query

Reply = TypeVar("Reply")

NOT_PRIVATE = "in a private run it answers only with noisy sums"


@dataclass(eq=False)
class Client:
    """All that leaves a client is what `answer` gives.

    Attributes:
        number: Seeds its random draws.
        train: The rows that it trains on.
        held_out: Its own `val` and `test` rows, where a run needs them.
        store: What it remembers between queries.
        device: Where it computes.
        privacy_budget: What it may spend in the run; 0 if the run is not private.
        keeps_its_model: Whether its personal model stays in its store, and is never sent.
    """

    number: int
    train: Shard
    _: KW_ONLY
    held_out: Mapping[str, Shard] = field(default_factory=dict)
    store: Store = field(default_factory=Store)
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    privacy_budget: float = 0
    keeps_its_model: bool = False

    def answer(self, query: "Query[Reply]", model: Model) -> Reply:
        if self.privacy_budget and not query.is_private:
            raise RunError(NOT_PRIVATE)
        return query.run(self, model.on(self.device))
