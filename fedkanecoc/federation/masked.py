"""The server's part in masked sums. It sees a total, and no single client's share of it."""

import secrets
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from fedkanecoc.errors import RunError
from fedkanecoc.federation import wire
from fedkanecoc.federation.base import Federation, Wrapper
from fedkanecoc.federation.failures import ClientLost, Failure
from fedkanecoc.federation.fallible import FallibleFederation
from fedkanecoc.federation.masked_queries import (
    Introduce,
    Introduction,
    Masked,
    MaskedSums,
    Terms,
    Unmask,
    as_tensor,
)
from fedkanecoc.federation.query import Request, Summable, SumQuery, Sums, Total
from fedkanecoc.federation.store import Store
from fedkanecoc.models.model import Model
from fedkanecoc.privacy import fixed_point, masking
from fedkanecoc.privacy.disclosure import Policy, Question, strictest
from fedkanecoc.privacy.ring import reach_for
from fedkanecoc.shares import count_outages

_KEYS, _PRODUCTS = "keys", "products"  # in the store


class MaskedFederation(Wrapper):
    """Masks every total. `each` still asks for single replies, which a deployed node may refuse.

    Args:
        federation: Whom to ask.
        is_sparse: Whether many clients exchange masks with only their neighbours.
        store: Keeps the clients' keys and each total's contributors, for a resumed run.
    """

    federation: FallibleFederation

    def __init__(
        self, federation: FallibleFederation, is_sparse: bool = True, store: Store | None = None
    ) -> None:
        super().__init__(federation)
        self.is_masked, self.is_sparse, self.store = True, is_sparse, store or Store()
        self._introductions: dict[int, Introduction] = {}
        self._contributors = 0  # to the last total
        self._counts: dict[str, tuple[Sums, list[int]]] = {}

    def introductions(self, model: Model) -> dict[int, Introduction]:
        """By client. One that fails to give its own takes no part in the run."""
        if not self._introductions:
            requests = dict.fromkeys(range(self.size), Request(Introduce(), model))
            self._introductions = dict(self.each(requests))
        return self._introductions

    def policy(self, model: Model) -> Policy:
        return strictest([client.policy for client in self.introductions(model).values()])

    def shows_single_scores(self) -> bool:
        """All must agree, or the scores of the last would be the total less the others'."""
        return all(client.shares_scores for client in self._introductions.values())

    def attendance(self) -> dict[str, int]:
        return {"clients": self._contributors}

    def total(self, query: SumQuery[Total], model: Model) -> Total:
        return Federation.total(self, query, model)

    def add_up(
        self, requests: Mapping[int, Request], server_round: int = 0
    ) -> tuple[Any, list[int]]:
        query, model = next(iter(requests.values()))
        assert isinstance(query, Summable)
        keys = {client: key for client, key in self._keys(model).items() if client in requests}
        clients = sorted(keys, key=keys.__getitem__)  # by their places in the ring
        terms = Terms(
            as_tensor([keys[client] for client in clients]),
            self._reach(len(clients), server_round),
            secrets.token_hex(16),
            self.without_classes,
        )
        question = terms.question(query, model)
        # Counts are often wanted twice, and asking again fails once a client has left.
        if question.digest in self._counts:
            return self._counts[question.digest]

        try:
            answer = self._masked_total(requests, clients, terms, question, server_round)
        except _NotUnmasked as cause:
            raise RunError(f"Round {server_round} has no total: {cause}.") from None
        if question.content == "counts":
            self._counts[question.digest] = answer
        return answer

    def _masked_total(
        self,
        requests: Mapping[int, Request],
        clients: list[int],
        terms: Terms,
        question: Question,
        server_round: int,
    ) -> tuple[Sums, list[int]]:
        query, model = requests[clients[0]]
        assert isinstance(query, Summable)
        summands, ring = query.no_summands(model), terms.ring()
        like = MaskedSums.shaped_for(summands, ring, len(model.spec.class_names))
        masked = {client: _under_masks(requests[client], terms) for client in sorted(clients)}
        places = {client: place for place, client in enumerate(clients)}

        words = np.zeros(len(like.words) // fixed_point.WORD_BYTES, np.uint64)
        notes = {}  # by the sender's place
        earlier = self._earlier_contributors(question)
        for client, reply in self.each(masked, server_round, like):
            if earlier and client not in earlier:
                continue
            fixed_point.add_packed(words, reply.words.numpy())
            notes[places[client]] = reply.notes.numpy()
        if not all(ring.has_enough(place, notes) for place in notes):
            raise _NotUnmasked(
                f"only {len(notes)} of {len(clients)} clients answered, and masks come off only "
                "if more than half do"
            )

        contributors = sorted(clients[place] for place in notes)
        self._keep_contributors(question, contributors)

        self._unmask(words, notes, clients, terms, question, model)
        self._contributors = len(contributors)
        total = summands.with_tensors(fixed_point.decode(words, wire.tensors_in(summands)))
        try:
            total.check()
        except RunError as error:
            raise _NotUnmasked(f"a client has sent false sums, since {error}") from None
        return total, contributors

    def _unmask(
        self,
        words: np.ndarray,
        notes: Mapping[int, np.ndarray],
        clients: list[int],
        terms: Terms,
        question: Question,
        model: Model,
    ) -> None:
        ring = terms.ring()
        has_contributed = torch.tensor([place in notes for place in range(len(clients))])
        left = {place: len(masking.masks_left(ring, place, notes)) for place in notes}
        requests = {}
        for holder in notes:
            senders = [sender for sender in ring.circle(holder) if sender in notes]
            own = np.stack([notes[s][ring.place_in_circle(holder, of=s)] for s in senders])
            query = Unmask(
                *(terms.keys, terms.reach, terms.nonce, question, has_contributed),
                notes=torch.from_numpy(own),
                expected=sum(left[sender] for sender in senders),
            )
            requests[clients[holder]] = Request(query, model)

        outcomes, revealed, reasons = self.federation.follow_up(requests), {}, []
        for holder in notes:
            outcome = outcomes[clients[holder]]
            if isinstance(outcome, Failure):
                reasons.append(f"Client {clients[holder]}: {outcome.reason}")
            else:
                revealed[holder] = outcome.shares.numpy().view("<u2")
        try:
            masking.unmask(words, ring, notes, revealed)
        except RunError as error:
            raise _NotUnmasked(f"{error}. {reasons[0]}") from None

    def _keys(self, model: Model) -> dict[int, bytes]:
        """Of those who were there when the run began. Clients hold the server to one ring."""
        present = {str(client): each.key for client, each in self.introductions(model).items()}
        if not (keys := self.store.read(_KEYS)):
            self.store.write(_KEYS, keys := present)
        return {int(client): key.numpy().tobytes() for client, key in keys.items()}

    def _earlier_contributors(self, question: Question) -> set[int]:
        """Clients unmask a question again, or any further products of rows, only for those."""
        stored = self.store.read(_PRODUCTS if question.unknowns else question.digest)
        return set(stored["clients"].tolist()) if stored else set()

    def _keep_contributors(self, question: Question, contributors: list[int]) -> None:
        if lost := self._earlier_contributors(question) - set(contributors):
            raise ClientLost(
                f"Client {min(lost)} was in an earlier total, and the difference from one without "
                "it would be its own. Resume once it is back, or start a new run."
            )
        name = _PRODUCTS if question.unknowns else question.digest
        self.store.write(name, {"clients": torch.tensor(contributors)})

    def _reach(self, clients: int, server_round: int) -> int:
        if not self.is_sparse:
            return clients // 2
        outages = self.federation.conditions.outages
        if not (outages and server_round):  # outside the rounds, those that drop out are waited for
            return reach_for(clients, 0)
        return reach_for(clients, count_outages(clients, outages.dropout, outages.stragglers)[1])


class _NotUnmasked(Exception):
    """Says why."""


def _under_masks(request: Request, terms: Terms) -> Request:
    assert isinstance(request.query, Summable)
    return Request(Masked(request.query, terms), request.model)
