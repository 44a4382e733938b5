"""A client: its rows, and what it remembers. It lasts for the run."""

import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, TypeVar

import torch

from fedkanecoc.errors import RunError
from fedkanecoc.federation.shard import Shard
from fedkanecoc.federation.store import Store
from fedkanecoc.models.model import Model
from fedkanecoc.privacy.budget import Budget
from fedkanecoc.privacy.disclosure import Content
from fedkanecoc.privacy.guard import Guard
from fedkanecoc.privacy.masking import Party
from fedkanecoc.privacy.ring import KEY_BYTES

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
        budget: What it may spend, if the run is private.
        guard: Decides which masked totals the server may see.
        party: Its keys for the masks, if it has lasting ones.
        keeps_its_model: Whether its personal model stays in its store, and is never sent.
    """

    number: int
    train: Shard
    _: KW_ONLY
    held_out: Mapping[str, Shard] = field(default_factory=dict)
    store: Store = field(default_factory=Store)
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    budget: Budget | None = None
    guard: Guard = field(default_factory=Guard)
    party: Party | None = None
    keeps_its_model: bool = False

    def answer(self, query: "Query[Reply]", model: Model, is_masked: bool = False) -> Reply:
        """`is_masked` says that the reply will leave the client only under masks."""
        content = query.content(model)
        if self.budget and content != "hidden":
            raise RunError(NOT_PRIVATE)
        if not is_masked:
            self.guard.check_single(content)
            if query.noise_sharers() != 1:
                raise RunError("it adds a share of the noise only under masks")
        return query.run(self, model.on(self.device))

    def may_join(self, content: Content) -> bool:
        """Whether its part of a total may be worked out with other simulated clients', in place of
        its `answer`."""
        is_honest = getattr(self.answer, "__func__", None) is Client.answer
        return is_honest and not self.budget and self.guard.allows_single(content)

    def as_party(self) -> Party:
        """A simulated client's key lies in its memory, which follows it from worker to worker."""
        if not self.party:
            new = {"secret": torch.frombuffer(bytearray(os.urandom(KEY_BYTES)), dtype=torch.uint8)}
            kept = self.store.in_memory.setdefault("key", new)
            self.party = Party(kept["secret"].numpy().tobytes())
        return self.party
