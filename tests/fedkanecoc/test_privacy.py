from dataclasses import fields

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from opacus.accountants import PRVAccountant
from scipy.stats import kstest

from fedkanecoc.errors import RunError
from fedkanecoc.federation.shard import Shard
from fedkanecoc.privacy.accounting import epsilon_of
from fedkanecoc.privacy.budget import Allowance, Budget
from fedkanecoc.privacy.noise import with_noise
from fedkanecoc.queries import private
from tests.helpers import fitted, rng, small_model, small_rows

IMAGES, LABELS = small_rows(6)
MODELS = {
    "images": fitted(small_model(hidden=(), feature_count=5, symmetric=True), IMAGES, LABELS),
    "table": small_model(hidden=(), shape=(5,), columns=tuple("vwxyz")),
}
NOT_ASKED = [("table", private.NoisyMapOffsets), ("images", private.NoisyHistograms)]


def moved(question, model, given, one, other):
    """How far the answer moves between two sets of rows, as a share of the sensitivity."""
    query = question(**{f.name: given[f.name] for f in fields(question) if f.name in given})
    a, b = (query.exact_sums(Shard(*rows), model) for rows in (one, other))
    distance = sum(float((a[name] - b[name]).square().sum()) for name in a) ** 0.5
    return distance / query.sensitivity(model)


@pytest.mark.parametrize(
    ("kind", "question"),
    [(k, q) for k in MODELS for q in private.OF_ALL_ROWS if (k, q) not in NOT_ASKED],
)
@given(st.integers(0, 999), st.sampled_from([0, 1e-300, 1e-3, 1, 1e300, np.inf, np.nan]))
def test_one_record_moves_no_answer_past_its_sensitivity(kind, question, seed, scale):
    """Whatever the server gives, and however odd the record is."""
    model, draw = MODELS[kind], rng(seed)
    count = model.features.mix.shape[1] if question is private.NoisyMapOffsets else 5
    given = {
        "centre": torch.tensor(draw.random(count)),
        "spread": torch.tensor(draw.random(count) * scale),
        "whitening": torch.tensor(draw.normal(size=(10, 10)) * scale),
        "edges": torch.tensor(draw.normal(size=(5, 7)) * scale),
    }
    examples = IMAGES if kind == "images" else draw.normal(size=(6, 5)) * 10.0 ** draw.integers(9)
    other, labels = examples.copy(), np.append(LABELS[:-1], draw.integers(4))
    other[-1] = draw.integers(2, size=other[-1].shape) * 255 if kind == "images" else -other[-1]
    for neighbour in ((other, labels), (examples[:-1], LABELS[:-1])):
        assert moved(question, model, given, (examples, LABELS), neighbour) <= 1 + 1e-9


@pytest.mark.parametrize(
    "question",
    [
        private.NoisyClassCounts,
        private.NoisyHistograms,
        private.NoisyFeatureOffsets,
        private.NoisyClassSums,
    ],
)
def test_the_sensitivities_are_reached(question):
    slopes = torch.diag(torch.tensor([1.0, 0] * 5))
    given = {"centre": torch.zeros(5), "spread": torch.ones(5), "whitening": slopes}
    given["edges"] = torch.zeros(5, 1)
    one = np.full((1, 5), 9.0), np.array([0])
    other = -one[0], np.array([int(question is private.NoisyClassCounts)])
    assert moved(question, MODELS["table"], given, one, other) == pytest.approx(1)


@pytest.mark.parametrize(
    "query",
    [
        private.NoisyGram(torch.ones(9, 10, 10)),
        private.NoisyClassSums(torch.ones(10, 999)),
        private.NoisyFeatureOffsets(torch.zeros(5), torch.ones(5, 1)),
        private.NoisyFeatureOffsets(torch.zeros(1), torch.ones(1)),
        private.NoisyHistograms(torch.zeros(9, 5, 3)),
    ],
)
def test_a_query_of_another_shape_is_refused(query):
    with pytest.raises(RunError, match="should be"):
        query.exact_sums(Shard(rng().normal(size=(6, 5)), LABELS), MODELS["table"])


def test_the_noise_is_gaussian_of_the_stated_size_and_follows_no_seed():
    draws = []
    for _ in "ab":
        np.random.seed(0), torch.manual_seed(0)
        draws.append(with_noise(torch.full((50_000,), 7.0), 3).numpy())
    assert kstest((draws[0] - 7) / 3, "norm").statistic < 0.02  # by chance once in 10^17
    assert abs(np.corrcoef(*draws)[0, 1]) < 0.04


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("epsilon", [1, 8])
def test_a_numerical_accountant_agrees_on_what_a_series_of_answers_spends(tmp_path, epsilon):
    accountant, budget, spent = PRVAccountant(), Budget(Allowance(epsilon, 1e-5)), 0
    for share in (0.2, 0.5, 1):
        cost = budget.spend(tmp_path, share)
        spent += cost
        accountant.step(noise_multiplier=cost**-0.5, sample_rate=1)
        assert accountant.get_epsilon(1e-5) == pytest.approx(epsilon_of(spent, 1e-5), abs=0.02)
    assert epsilon - 1e-6 < epsilon_of(spent, 1e-5) <= epsilon
    with pytest.raises(RunError, match="used up"):
        budget.spend(tmp_path, 0.1)
