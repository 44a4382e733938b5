"""Does the noise protect as much as is claimed?"""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from scipy.stats import norm

from benchmarks.audit import audited_epsilon
from fedkanecoc.errors import RunError
from fedkanecoc.federation.client import Client
from fedkanecoc.federation.shard import Shard
from fedkanecoc.federation.store import Store
from fedkanecoc.privacy.accounting import NoisyRounds, budget_for
from fedkanecoc.privacy.budget import Allowance, Budget
from fedkanecoc.queries import private
from fedkanecoc.queries.private_gradient import NoisyGradient
from tests.helpers import rng, small_model

TABLE = small_model(hidden=(), shape=(5,), columns=tuple("vwxyz"))
ODD_VALUES = st.sampled_from([0, -1, 1e-300, 1, 1e300, np.inf, np.nan])


def test_planted_records_stay_below_the_claim_and_give_a_weakened_noise_away(monkeypatch):
    assert audited_epsilon(2, trials=150) < 2
    with_noise = private.with_noise
    monkeypatch.setattr(private, "with_noise", lambda t, deviation: with_noise(t, deviation / 6))
    assert audited_epsilon(2, trials=150) > 2


@pytest.mark.parametrize("offset", [0, 0.3, 0.5])
def test_rounded_shares_of_the_noise_are_as_private_as_the_whole_gaussian(offset):
    """By the exact distribution of the total, at the fewest steps that a share may span."""
    steps, sharers, grid = 16, 3, np.arange(-400, 401)
    sensitivity = steps * (sharers * budget_for(1, 1e-5)) ** 0.5

    def total(value):
        shares = [np.diff(norm.cdf(grid + 0.5, mean, steps)) for mean in (value, 0.1, -0.4)]
        return np.convolve(np.convolve(*shares[:2]), shares[2])

    delta = np.clip(total(offset + sensitivity) - np.e * total(offset), 0, None).sum()
    assert 0.97e-5 < delta <= 1e-5


@given(
    st.sampled_from([*private.OF_ALL_ROWS, NoisyGradient]),
    st.sampled_from([(4,), (5,), (5, 3), (10, 4), (10, 10), (5, 1)])
    | array_shapes(min_dims=0, max_side=11),
    ODD_VALUES,
    st.integers(0, 999),
)
def test_a_query_of_any_shape_and_value_is_refused_or_keeps_to_its_sensitivity(
    tmp_path_factory, kind, shape, scale, seed
):
    draw = rng(seed)
    tensor = torch.tensor(draw.normal(size=shape) * scale)
    if kind is NoisyGradient:
        query = kind(NoisyRounds(50, 1, 1), 1, tensor)
    else:
        query = kind(*[tensor] * len(kind.__match_args__))
    examples, labels = draw.normal(size=(7, 5)) * 10.0 ** draw.integers(9), draw.integers(4, size=7)

    def reply(rows):
        store, budget = Store(tmp_path_factory.mktemp("node")), Budget(Allowance(1, 1e-5))
        try:
            sums = Client(0, rows, store=store, budget=budget).answer(query, TABLE).sums
        except RunError as refusal:
            return str(refusal)
        return {name: (t.shape, bool(t.isfinite().all())) for name, t in sums.items()}

    more, fewer = Shard(examples, labels), Shard(examples[:-1], labels[:-1])
    outcome = reply(more)
    assert outcome == reply(fewer)  # so neither shape nor error counts the rows
    if not isinstance(outcome, str):
        a, b = (query.exact_sums(rows, TABLE) for rows in (more, fewer))
        assert (
            sum((a[n] - b[n]).square().sum() for n in a) ** 0.5 <= query.sensitivity(TABLE) + 1e-6
        )


def test_rounds_are_counted_and_cannot_be_replanned(tmp_path):
    budget, rounds = Budget(Allowance(1, 1e-5)), NoisyRounds(8, 1, 2)
    with pytest.raises(RunError, match="more than its privacy budget"):
        budget.take_round(tmp_path, rounds._replace(steps=5))  # 5 / 64 passes the budget of 0.072
    budget.take_round(tmp_path, rounds)
    for another in (
        lambda: budget.take_round(tmp_path, NoisyRounds(9, 1, 2)),
        lambda: budget.spend(tmp_path, 1),
    ):
        with pytest.raises(RunError, match="used up"):
            another()
    budget.take_round(tmp_path, rounds)
    with pytest.raises(RunError, match="used up"):
        budget.take_round(tmp_path, rounds)


def test_a_share_of_the_noise_is_never_sent_without_masks(tmp_path):
    client = Client(
        0, Shard.empty(TABLE.spec), store=Store(tmp_path), budget=Budget(Allowance(1, 1e-5))
    )
    with pytest.raises(RunError, match="only under masks"):
        client.answer(private.NoisyClassCounts(sharers=100), TABLE)
