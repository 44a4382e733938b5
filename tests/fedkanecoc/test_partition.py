import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedkanecoc.data.partition import make_shards
from fedkanecoc.data.splits import Split
from fedkanecoc.errors import RunError
from fedkanecoc.settings import Settings

LABELS = np.repeat(range(8), [852, 2181, 1085, 2026, 849, 993, 2330, 1643])


def shards_of(labels=LABELS, **values):
    return make_shards(
        Split(labels, labels), Settings.parse({k.replace("_", "-"): v for k, v in values.items()})
    )


def counts_of(**values):
    return np.array([np.bincount(LABELS[shard], minlength=8) for shard in shards_of(**values)])


def assert_is_a_partition(shards, clients, rows):
    assert len(shards) == clients
    assert min(map(len, shards)) >= 1
    assert np.array_equal(np.sort(np.concatenate(shards)), np.arange(rows))


@given(
    st.sampled_from(["dirichlet", "iid", "quantity"]),
    st.sampled_from([1e-9, 1e-3, 0.1, 1, 1e12]),
    st.integers(1, 120),
    st.integers(0, 999),
)
def test_each_row_is_used_once_and_no_client_is_empty(partition, alpha, clients, seed):
    shards = shards_of(LABELS[::100], partition=partition, alpha=alpha, clients=clients, seed=seed)
    assert_is_a_partition(shards, clients, 120)


@pytest.mark.parametrize("partition", ["dirichlet", "iid", "quantity", "classes"])
def test_a_thousand_clients_at_a_tiny_alpha(partition):
    assert_is_a_partition(
        shards_of(partition=partition, alpha=0.01, clients=1000), 1000, len(LABELS)
    )


@given(st.integers(8, 60), st.integers(1, 8), st.integers(0, 999))
def test_each_client_holds_exactly_its_number_of_classes(clients, each, seed):
    counts = counts_of(partition="classes", clients=clients, classes_per_client=each, seed=seed)
    assert ((counts > 0).sum(axis=1) == each).all()
    assert np.array_equal(counts.sum(axis=0), np.bincount(LABELS))


@pytest.mark.parametrize("alpha", [0.1, 1, 10])
def test_class_shares_have_the_variance_of_a_dirichlet(alpha):
    shares = [counts_of(alpha=alpha, seed=seed) / np.bincount(LABELS) for seed in range(60)]
    assert np.var(shares) == pytest.approx(0.1 * 0.9 / (10 * alpha + 1), rel=0.1)


def test_iid_shards_are_even_and_quantity_skew_leaves_the_labels_mixed():
    assert np.ptp(counts_of(partition="iid").sum(axis=1)) <= 1
    counts = counts_of(partition="quantity", alpha=0.5)
    sizes = counts.sum(axis=1)
    assert sizes.max() > 5 * sizes.min()
    np.testing.assert_allclose(
        counts[sizes.argmax()] / sizes.max(), np.bincount(LABELS) / len(LABELS), atol=0.03
    )


def test_the_seed_fixes_the_shards():
    assert np.array_equal(counts_of(seed=1), counts_of(seed=1))
    assert not np.array_equal(counts_of(seed=1), counts_of(seed=2))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"clients": 20_000}, "more than the 11959 training rows"),
        ({"partition": "classes", "classes_per_client": 9}, "more than the 8 classes"),
        ({"partition": "classes", "clients": 3}, "cannot hold all 8 classes"),
        ({"partition": "classes", "clients": 4000}, "fewer rows than clients"),
    ],
)
def test_impossible_splits_are_refused(values, message):
    with pytest.raises(RunError, match=message):
        shards_of(**values)
