import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedkanecoc.algorithms.sampling import Candidates, assign_bits, sample, uniform
from fedkanecoc.errors import RunError
from fedkanecoc.seeds import generator
from fedkanecoc.shares import sample_size


def candidates(number=1, clients=10, participation=1, seed=0):
    rng, nothing = generator(seed, "sampling", number), np.zeros(clients)
    return Candidates(number, sample_size(clients, participation), rng, nothing, nothing)


def rounds(count, bits=16, share=1, **options):
    return [
        assign_bits(sample(uniform, candidates(n, **options)), n, bits, sample_size(bits, share))
        for n in range(1, count + 1)
    ]


@pytest.mark.parametrize("chosen", [[], [1, 1], [10], [-1], None])
def test_a_sampler_that_gives_no_set_of_clients_is_refused(chosen):
    with pytest.raises(RunError, match="its sampler failed"):
        sample(lambda _: chosen, candidates())


def test_sampling_is_seeded_and_reaches_every_client():
    samples = rounds(30, participation=0.3)
    assert samples == rounds(30, participation=0.3) != rounds(30, participation=0.3, seed=1)
    assert {len(sample) for sample in samples} == {3}
    assert set().union(*samples) == set(range(10))


@given(st.integers(1, 12), st.floats(0.01, 1), st.integers(1, 20), st.floats(0.01, 1))
def test_no_bit_falls_behind(clients, participation, bits, share):
    turns = np.zeros(bits)
    for hands in rounds(6, clients=clients, participation=participation, bits=bits, share=share):
        dealt = [bit for hand in hands.values() for bit in hand]
        assert {len(set(hand)) for hand in hands.values()} == {max(1, round(share * bits))}
        assert len(set(dealt)) == min(len(dealt), bits)
        turns += np.bincount(dealt, minlength=bits)
        assert np.ptp(turns) <= 1


def test_in_time_a_client_trains_every_bit():
    assert {bit for hands in rounds(40, clients=4, share=0.25) for bit in hands[0]} == {*range(16)}
