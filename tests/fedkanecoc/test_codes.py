from functools import partial
from itertools import combinations, combinations_with_replacement

import numpy as np
import pytest
import scipy.special
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.distance import cdist, pdist
from scipy.special import log_expit

from fedkanecoc.codes.codebooks import make_codebook
from fedkanecoc.codes.decoding import decode
from fedkanecoc.errors import RunError
from tests.helpers import rng

# No Hadamard matrix of the needed order is built for these.
SHORT_OF_THE_BOUND = {45, 46, 57, 58, 77, 78, 85, 86, 91, 92, 93, 94}

softmax = partial(scipy.special.softmax, axis=1)


def distance(code):
    return round(pdist(code, "hamming").min() * code.shape[1])


def upper_bound(classes, bits):
    """Plotkin: the minimum is at most the mean. An odd one gains 1 from a parity bit."""

    def mean(length):
        return length * (classes // 2) * (classes - classes // 2) // (classes * (classes - 1) // 2)

    best = mean(bits)
    return best - 1 if best % 2 and mean(bits + 1) <= best else best


@pytest.mark.parametrize("classes", range(2, 101))
def test_designed_code_is_balanced_and_as_spread_as_a_code_can_be(classes):
    code = make_codebook("designed", classes, 0, rng())
    assert code.shape == (classes, 2 * classes)
    assert np.abs(code.sum(axis=0)).max() <= 1
    slack = 4 if classes in SHORT_OF_THE_BOUND else 0
    assert distance(code) >= upper_bound(classes, 2 * classes) - slack


@pytest.mark.parametrize(("classes", "bits"), [(3, 4), (4, 5), (5, 4), (5, 7), (6, 5), (6, 6)])
def test_designed_code_matches_an_exhaustive_search(classes, bits):
    halves = combinations(range(classes), classes // 2)
    splits = np.unique(
        [pdist(np.isin(range(classes), half)[:, None] * 1.0) for half in halves], axis=0
    )
    best = max(sum(columns).min() for columns in combinations_with_replacement(splits, bits))
    assert distance(make_codebook("designed", classes, bits, rng())) == best


@pytest.mark.parametrize(
    ("classes", "bits", "known"), [(8, 7, 4), (8, 14, 8), (16, 8, 4), (32, 16, 8), (100, 8, 2)]
)
def test_designed_code_reaches_the_classic_codes(classes, bits, known):
    assert distance(make_codebook("designed", classes, bits, rng())) == known


@given(st.integers(2, 40), st.integers(0, 12), st.integers(0, 99))
def test_designed_code_of_any_length_has_distinct_rows_and_balanced_columns(classes, spare, seed):
    bits = (classes - 1).bit_length() + spare
    code = make_codebook("designed", classes, bits, rng(seed))
    assert code.shape == (classes, bits)
    assert distance(code) >= 1
    assert np.abs(code.sum(axis=0)).max() <= 1


@pytest.mark.parametrize("kind", ["designed", "random"])
def test_no_two_classes_share_a_codeword(kind):
    assert all(distance(make_codebook(kind, 4, 2, rng(seed))) == 1 for seed in range(100))
    with pytest.raises(RunError, match="8 classes need at least 3 bits"):
        make_codebook(kind, 8, 2, rng())


def test_random_code_is_fair_coins():
    distances = np.array([distance(make_codebook("random", 8, 0, rng(s))) for s in range(1000)])
    coins = np.array([distance(rng(s).random((8, 16)) < 0.5) for s in range(1000, 2000)])
    assert distances.mean() == pytest.approx(coins.mean(), abs=0.15)


def test_one_vs_all():
    assert make_codebook("one-vs-all", 3, 0, rng()).tolist() == [
        [1, -1, -1],
        [-1, 1, -1],
        [-1, -1, 1],
    ]
    with pytest.raises(RunError, match="one bit per class"):
        make_codebook("one-vs-all", 3, 6, rng())


def test_hamming_decoding_takes_the_nearest_codeword_and_the_lowest_class_in_a_tie():
    code, logits = make_codebook("random", 8, 0, rng()), rng(1).normal(size=(500, 16))
    nearest = cdist(logits > 0, code > 0, "hamming").argmin(axis=1)
    assert (decode(logits, code, "hamming").argmax(axis=1) == nearest).all()


def test_soft_decoding_takes_the_likeliest_codeword():
    code, logits = make_codebook("random", 8, 0, rng()), rng(1).normal(size=(500, 16))
    likeliest = log_expit(logits[:, None] * code).sum(axis=2).argmax(axis=1)
    assert (decode(logits, code, "soft").argmax(axis=1) == likeliest).all()


def test_three_wrong_bits_of_sixteen_are_corrected():
    code = make_codebook("designed", 8, 0, rng())
    for wrong in combinations(range(16), 3):
        received = np.where(np.isin(range(16), wrong), -code, code)
        assert decode(received, code, "hamming").argmax(axis=1).tolist() == list(range(8))


@pytest.mark.parametrize("decoding", ["soft", "hamming"])
@given(logits=arrays(np.float32, (3, 6), elements=st.floats(-(2.0**100), 2.0**100, width=32)))
def test_any_logits_give_probabilities(decoding, logits):
    probabilities = softmax(decode(logits, make_codebook("random", 4, 6, rng()), decoding))
    assert (probabilities >= 0).all()
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)


def test_logits_of_zero_give_equal_probabilities():
    code = make_codebook("designed", 4, 0, rng())
    assert softmax(decode(np.zeros((1, 8)), code, "soft")).tolist() == [[0.25] * 4]


@given(st.sets(st.integers(0, 15), max_size=7), st.sampled_from(["soft", "hamming"]))
def test_a_code_of_distance_eight_survives_any_seven_erasures(erased, decoding):
    codebook = make_codebook("designed", 8, 16, np.random.default_rng(0))
    logits = codebook.astype(float)
    logits[:, list(erased)] *= -1000
    assert decode(logits, codebook, decoding, erased).argmax(axis=1).tolist() == [*range(8)]


def test_with_all_bits_erased_all_classes_are_equally_likely():
    assert softmax(
        decode(np.ones((1, 2)), np.array([[1, 1], [1, -1]]), "soft", [0, 1])
    ).tolist() == [[0.5, 0.5]]


@given(st.integers(0, 999), st.sampled_from([0.0, 3, 30, 1e30]))
def test_three_corrupted_bits_of_sixteen_change_no_sure_answer(seed, size):
    draw = np.random.default_rng(seed)
    codebook, corrupted = make_codebook("designed", 8, 16, draw), draw.choice(16, 3, replace=False)
    logits = codebook * draw.uniform(4, 20, (8, 16))
    logits[:, corrupted] = -size * codebook[:, corrupted]
    assert decode(logits, codebook, "bounded").argmax(axis=1).tolist() == list(range(8))


def test_bounded_decoding_is_soft_for_small_logits_and_for_two_classes():
    draw = np.random.default_rng(0)
    codebook, logits = make_codebook("designed", 5, 10, draw), draw.uniform(-4, 4, (9, 10))
    np.testing.assert_allclose(
        decode(logits, codebook, "bounded"), decode(logits, codebook, "soft")
    )
    codebook = make_codebook("designed", 2, 4, draw)
    logits = draw.normal(0, 30, (9, 1)) * codebook[0]
    np.testing.assert_allclose(
        decode(logits, codebook, "bounded"), decode(logits, codebook, "soft")
    )
