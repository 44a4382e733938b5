"""A client's part in masked sums: it names its key once, and then masks and unmasks each sum."""

import hashlib
import json
from dataclasses import astuple, dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedkanecoc.errors import RunError
from fedkanecoc.federation import wire
from fedkanecoc.federation.client import Client
from fedkanecoc.federation.query import Query, Reply, Request, Summable, Sums
from fedkanecoc.models.model import Model
from fedkanecoc.privacy import fixed_point, masking
from fedkanecoc.privacy.disclosure import Content, Policy, Question, Statement, count_outcomes
from fedkanecoc.privacy.ring import KEY_BYTES, Ring
from fedkanecoc.tensors import nest


class _ProtocolQuery(Query[Reply]):
    def content(self, model: Model) -> Content:
        return "hidden"


@dataclass(frozen=True)
class Introduction:
    key: Tensor
    policy: Policy
    shares_scores: bool  # whether it gives its own scores, outside a total


@dataclass(frozen=True)
class Introduce(_ProtocolQuery[Introduction]):
    reply_type = Introduction
    needs_rows = False

    def run(self, client: Client, model: Model) -> Introduction:
        key = as_tensor([client.as_party().key])[0]
        return Introduction(key, client.guard.policy, client.guard.allows_single("counts"))

    def validate(self, reply: Introduction, model: Model) -> None:
        is_key = reply.key.shape == (KEY_BYTES,) and reply.key.dtype == torch.uint8
        if not (is_key and np.isfinite(reply.policy).all()):
            raise RunError("its key or its policy is unreadable")


@dataclass(frozen=True)
class Terms:
    """What all clients of one sum are told."""

    keys: Tensor  # clients x bytes
    reach: int
    nonce: str
    without_classes: tuple[int, ...] = ()  # whose training rows are to be left out

    def ring(self) -> Ring:
        return _ring(self.keys.numpy().tobytes(), self.reach)

    def question(self, query: Summable[Any], model: Model) -> Question:
        about = f"{Request(query.for_all(), model).digest()} {self.without_classes}"
        digest = hashlib.sha256(about.encode()).hexdigest()
        return Question(digest, query.content(model), query.unknowns(model), query.noise_sharers())

    def session(self, question: Question) -> bytes:
        about = json.dumps([self.nonce, self.reach, astuple(question)])
        return hashlib.sha256(about.encode() + self.keys.numpy().tobytes()).digest()


@dataclass(frozen=True)
class MaskedSums(Sums):
    words: Tensor  # packed
    notes: Tensor  # circle x bytes

    @classmethod
    def shaped_for(cls, summands: Sums, ring: Ring, classes: int) -> "MaskedSums":
        words = fixed_point.count_words(wire.tensors_in(summands)) * fixed_point.WORD_BYTES
        statement = Statement(Policy(), 0, np.zeros((2, classes))).to_bytes()
        notes = ring.circle_size, masking.note_length(ring, len(statement))
        return cls(torch.empty(words, dtype=torch.uint8), torch.empty(notes, dtype=torch.uint8))


@dataclass(frozen=True)
class Masked(_ProtocolQuery[MaskedSums]):
    """Another query, whose reply leaves the client only under masks."""

    reply_type = MaskedSums

    query: Summable[Any]
    terms: Terms

    @property
    def needs_weights(self) -> bool:  # type: ignore[override]
        return self.query.needs_weights

    def tensors(self) -> dict[str, Tensor]:
        return nest(query=self.query.tensors(), terms=wire.tensors_in(self.terms))

    def run(self, client: Client, model: Model) -> MaskedSums:
        query, terms, party = self.query, self.terms, client.as_party()
        ring, question = terms.ring(), terms.question(query, model)
        client.guard.join(question, ring)
        if terms.without_classes:
            if client.budget:
                raise RunError("in a private run it leaves out no class")
            client = replace(client, train=client.train.without(terms.without_classes))

        reply = client.answer(query, model, True)
        query.for_all().validate(reply, model)  # which the server cannot do
        summands = wire.tensors_in(query.summands(reply, model))
        words = fixed_point.encode(summands, len(ring.keys))

        labels, rows = client.train.labels, len(client.train)
        known = (labels >= 0).sum(axis=0) if model.spec.is_multi_label else np.zeros(0)
        counts = count_outcomes(client.train.class_counts(model.spec), known)
        if client.budget:  # then not even the other clients may learn them
            counts, rows = np.zeros_like(counts), 0
        statement = Statement(client.guard.policy, rows, counts).to_bytes()
        notes = party.mask(words, ring, terms.session(question), statement)
        return MaskedSums(torch.from_numpy(fixed_point.pack(words)), as_tensor(notes))

    def validate(self, reply: MaskedSums, model: Model) -> None:
        if not reply.words.dtype == reply.notes.dtype == torch.uint8:
            raise RunError("its masked sums are not bytes")


@dataclass(frozen=True)
class Shares:
    shares: Tensor  # seeds x bytes


@dataclass(frozen=True)
class Unmask(_ProtocolQuery[Shares]):
    reply_type = Shares
    needs_rows = False

    keys: Tensor  # these three as in the sum's terms
    reach: int
    nonce: str
    question: Question
    has_contributed: Tensor  # by place in the ring
    notes: Tensor  # from the contributors in its circle, in order
    expected: int  # the shares that it is to reveal

    def run(self, client: Client, model: Model) -> Shares:
        party, terms = client.as_party(), Terms(self.keys, self.reach, self.nonce)
        ring, session = terms.ring(), terms.session(self.question)
        if self.has_contributed.shape != (len(ring.keys),):
            raise RunError("it should be told of each client whether that has contributed")
        own = party.place_in(ring)
        contributors = set(np.flatnonzero(self.has_contributed).tolist())
        senders = [member for member in ring.circle(own) if member in contributors]
        if own not in contributors or len(senders) != len(self.notes):
            raise RunError("it should get a note from each contributor, itself included")

        sealed = dict(zip(senders, map(bytes, self.notes.numpy()), strict=True))
        notes = party.open(sealed, ring, session)
        shares = masking.reveal(own, notes, ring, contributors)
        client.guard.approve(self.question, ring, contributors, notes, session)
        return Shares(torch.from_numpy(shares.view(np.uint8)))

    def validate(self, reply: Shares, model: Model) -> None:
        shape = self.expected, 2 * masking.SEED_ELEMENTS
        if reply.shares.shape != shape or reply.shares.dtype != torch.uint8:
            raise RunError("its shares do not have the shape that was asked for")


def as_tensor(rows: list[bytes]) -> Tensor:
    return torch.frombuffer(bytearray().join(rows), dtype=torch.uint8).view(len(rows), -1)


@lru_cache(maxsize=4)
def _ring(keys: bytes, reach: int) -> Ring:
    starts = range(0, len(keys), KEY_BYTES)
    return Ring(tuple(keys[start : start + KEY_BYTES] for start in starts), reach)
