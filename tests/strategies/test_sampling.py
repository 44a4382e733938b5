import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from strategies.sampling import assign


def rounds(count, **options):
    usual = {"clients": 10, "participation": 1, "bits": 16, "share": 1, "seed": 0}
    return [assign(number, **usual | options) for number in range(1, count + 1)]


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
