"""The protocol, against plain sums."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from fedkanecoc.errors import RunError
from fedkanecoc.federation.failures import Failure
from fedkanecoc.federation.fallible import Conditions
from fedkanecoc.federation.in_process import InProcessFederation
from fedkanecoc.federation.masked import MaskedFederation
from fedkanecoc.federation.masked_queries import MaskedSums
from fedkanecoc.federation.query import Request, SumQuery, Sums
from fedkanecoc.federation.quorum import Quorum
from fedkanecoc.privacy import fixed_point, masking, shamir
from fedkanecoc.privacy.guard import Guard
from fedkanecoc.privacy.ring import Ring, least_reach, reach_for
from fedkanecoc.queries.moments import CountClasses
from fedkanecoc.queries.normal_equations import SumNormalEquations
from tests.helpers import failing, replies_sent, rng, small_clients, small_model

MODEL = small_model(hidden=(), kan="linear")


@dataclass(frozen=True)
class Vector(Sums):
    values: torch.Tensor


@dataclass(frozen=True)
class Rows(SumQuery[Vector]):
    def sum_rows(self, rows, model):
        return Vector(torch.full((20_000,), float(len(rows))))


def masked(clients):
    return MaskedFederation(InProcessFederation(clients, Conditions(quorum=Quorum(0.01))))


def ask(federation, query, clients):
    return federation.add_up(dict.fromkeys(clients, Request(query, MODEL)))[0]


def test_any_enough_shares_give_the_secret_and_fewer_look_random():
    secret = np.full(20_000, 77, np.uint16)
    shares = dict(enumerate(shamir.split(secret, 5, 3)))
    for holders in combinations(shares, 3):
        assert (shamir.combine({h: shares[h] for h in holders}) == secret).all()
    guess = shamir.combine({h: shares[h] for h in (1, 4)})
    assert chisquare(np.bincount(guess % 16)).pvalue > 1e-9


@given(st.integers(0, 999), st.integers(1, 50), st.sampled_from([1e-6, 1, 1e5]))
def test_fixed_point_adds_up(seed, parties, scale):
    values = rng(seed).uniform(-scale, scale, (parties, 2, 7)) * [[1], [1e6]]
    sent = [{"a": torch.tensor(a).float(), "b": torch.tensor(b)} for a, b in values]
    words = np.zeros(3 * 7, np.uint64)
    for own in sent:
        fixed_point.add_packed(words, fixed_point.pack(fixed_point.encode(own, parties)))
    total = fixed_point.decode(words, sent[0])
    for name, step in {"a": 2**-20, "b": 2**-30}.items():
        exact = sum(s[name].double() for s in sent)
        np.testing.assert_allclose(
            total[name], exact, rtol=1e-13, atol=parties * step / 2 + scale * 1e-8 * (name == "b")
        )


def test_fixed_point_refuses_what_could_overflow():
    largest = {"a": torch.tensor([2.0**24 - 1, 1 - 2.0**24])}
    words = fixed_point.encode(largest, 8) * np.uint64(8)
    assert (fixed_point.decode(words, largest)["a"] == 8 * largest["a"]).all()
    for value in (2.0**24, -(2.0**24), np.inf, np.nan):
        with pytest.raises(RunError, match="too large"):
            fixed_point.encode({"a": torch.tensor([value])}, 8)


@given(st.integers(0, 999), st.sampled_from([3, 4, 7, 30]), st.floats(0, 0.3), st.floats(0, 0.15))
def test_the_total_is_exact_whoever_drops_out_in_either_exchange(seed, size, first, second):
    draw = rng(seed)
    parties = sorted((masking.Party(draw.bytes(32)) for _ in range(size)), key=lambda p: p.key)
    ring = Ring(tuple(p.key for p in parties), reach_for(size, int((first + second) * size)))
    plain = draw.integers(2**63, size=(size, 9), dtype=np.uint64)
    present = draw.permutation(size)[int(first * size) :].tolist()
    words = {p: plain[p].copy() for p in present}
    notes = {p: parties[p].mask(words[p], ring, b"sum", b"") for p in present}
    revealed = {}
    for holder in present[int(second * size) :]:
        senders = [s for s in ring.circle(holder) if s in notes]
        sealed = {s: notes[s][ring.place_in_circle(holder, of=s)] for s in senders}
        revealed[holder] = masking.reveal(
            holder, parties[holder].open(sealed, ring, b"sum"), ring, notes
        )
    total = sum(words.values())
    masking.unmask(total, ring, notes, revealed)
    assert (total == plain[present].sum(axis=0)).all()


def test_clients_that_were_told_different_contributors_give_no_total_of_two():
    """The others' masks with 0 and 1 each get enough shares, but under different stories."""
    parties = sorted((masking.Party(rng(n).bytes(32)) for n in range(5)), key=lambda p: p.key)
    ring, words = Ring(tuple(p.key for p in parties), 2), np.ones((5, 4), np.uint64)
    notes = [party.mask(own, ring, b"", b"") for party, own in zip(parties, words, strict=True)]
    shares = {}
    for holder, third in enumerate([2, 3, 2, 3, 4]):
        opened = parties[holder].open({0: notes[0][holder]}, ring, b"")
        shares[holder] = masking.reveal(holder, opened, ring, {0, 1, third})[0]  # of 0's own mask
    secret = shamir.combine(
        {h: parties[h].open({0: notes[0][h]}, ring, b"")[0].shares[0] for h in range(3)}
    )
    for holders in combinations(shares, 3):
        assert (shamir.combine({h: shares[h] for h in holders}) != secret).any()


def test_many_clients_have_few_neighbours():
    assert least_reach(10) == 5
    assert 2 * least_reach(1000) == 40 < 2 * reach_for(1000, lost=300) < 200
    with pytest.raises(RunError, match="too few others"):
        Ring(tuple(bytes([n]) * 32 for n in range(10)), 1)


def test_a_masked_reply_is_uniform_and_never_repeats(monkeypatch):
    sent, federation = replies_sent(monkeypatch), masked(small_clients())
    for _ in "ab":
        assert (ask(federation, Rows(), range(3)).values == 50).all()
    words = [reply.words.numpy() for reply in sent if isinstance(reply, MaskedSums)]
    assert len({w.tobytes() for w in words}) == 6
    for difference in (words[0], words[0] - words[3]):
        assert chisquare(np.bincount(difference)).pvalue > 1e-9


def test_below_the_threshold_no_share_is_asked_for_or_given(monkeypatch):
    federation = masked(small_clients((5,) * 6))
    federation.introductions(MODEL)
    for client in range(3):
        failing(monkeypatch, client)
    with pytest.raises(RunError, match="only 3 of 6 clients answered"):
        ask(federation, Rows(), range(6))


def answers_to_unmask(monkeypatch, federation, change):
    """What the clients say to a second, changed request to unmask a total of all."""
    asked, follow_up = {}, federation.federation.follow_up
    monkeypatch.setattr(
        federation.federation, "follow_up", lambda r: asked.update(r) or follow_up(r)
    )
    ask(federation, Rows(), range(federation.size))
    return follow_up({c: Request(change(query), MODEL) for c, (query, _) in asked.items()}).values()


def leaving_out(count):
    def change(query):
        present = torch.arange(len(query.has_contributed)) >= count
        return replace(query, has_contributed=present, notes=query.notes[count:])

    return change


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (leaving_out(1), "with other clients before"),
        (leaving_out(3), "too few clients have answered"),
        (lambda query: replace(query, nonce="another"), "about another sum"),
        (lambda query: replace(query, notes=query.notes.flip(0)), "forged"),
    ],
)
def test_a_server_that_changes_its_story_gets_no_share(monkeypatch, change, reason):
    answers = answers_to_unmask(monkeypatch, masked(small_clients((5,) * 6)), change)
    assert all(isinstance(answer, Failure) for answer in answers)
    assert any(reason in answer.reason for answer in answers)


def test_asking_again_without_one_client_is_refused_even_by_a_new_server():
    clients = small_clients((5,) * 4)
    ask(masked(clients), CountClasses(), range(4))
    with pytest.raises(RunError, match="the difference would be theirs"):
        ask(masked(clients), CountClasses(), range(3))
    assert ask(masked(clients), CountClasses(), range(4)).counts.sum() == 20

    weights = torch.ones(4, dtype=torch.float64)
    ask(masked(clients), SumNormalEquations(weights), range(4))
    with pytest.raises(RunError, match="the difference would be theirs"):
        ask(masked(clients), SumNormalEquations(weights + 1e-9), range(3))


def test_clients_that_were_sent_different_questions_unmask_nothing():
    queries = [SumNormalEquations(torch.full((4,), w).double()) for w in (1, 1e-9, 1e-9)]
    with pytest.raises(RunError, match="about another sum"):
        masked(small_clients()).add_up({c: Request(q, MODEL) for c, q in enumerate(queries)})


def test_a_client_with_pinned_peers_takes_no_part_with_a_stranger():
    clients = small_clients((1, 2, 4, 8))
    clients[0].guard = Guard(peers=frozenset(client.as_party().key for client in clients[:3]))
    assert ask(masked(clients), Rows(), range(4)).values[0] == 14
